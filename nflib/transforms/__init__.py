"""A transform, or layer, is any ``nn.Module`` with these two methods.

``log_det`` is ``log|det J|`` of the map just applied::

    t(u, context=None)         -> (v, log_det)      # (..., d) -> (..., d), (...)
    t.inverse(v, context=None) -> (u, log_det)

A layer may state its ``dim`` and ``context_dim``; ``Flow`` then checks them for it.
"""
