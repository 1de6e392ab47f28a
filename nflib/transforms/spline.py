"""The monotone rational-quadratic spline of Durkan et al. (2019), arXiv:1906.04032."""

import torch
from torch import Tensor, lerp
from torch.nn.functional import hardtanh

from .scalar import ScalarMap

# Widths, heights and slopes are 2^p with |p| at most this. A wider range would make one layer more
# flexible, but float32 already inverts poorly where a very low bin lies between steep knots.
MAX_EXPONENT = 5.0


class SplineMap(ScalarMap):
    r"""A smooth increasing curve through ``bins + 1`` knots, and the identity beyond ``±bound``.

    In a bin from :math:`(x_0, y_0)` to :math:`(x_1, y_1)`, with mean slope :math:`s`, end slopes
    :math:`d_0, d_1` and relative position :math:`\xi = (u - x_0) / (x_1 - x_0)`,

    .. math:: \frac{v - y_0}{y_1 - y_0} = \frac{\xi a}{\xi a + (1 - \xi) b}, \qquad
        a = (1 - \xi) d_0 + \xi s, \quad b = (1 - \xi) s + \xi d_1.

    The parameters are the base-2 logarithms of the bins' relative widths, of
    their relative heights, and of the slopes at the inner knots.

    ``params`` has shape ``(3 * bins - 1, *u.shape)``, and both results are shaped like ``u``.

    >>> spline, params = nflib.SplineMap(bins=4), torch.randn(11)
    >>> v, log_slope = spline(torch.tensor(0.7), params)
    >>> round(spline.inverse(v, params)[0].item(), 4)
    0.7
    """

    running_sum: Tensor

    def __init__(self, bins: int = 8, bound: float = 4.0) -> None:
        super().__init__()
        if bins < 2 or not 0 < bound < torch.inf:
            raise ValueError(f"A spline needs bins >= 2 and a bound > 0, got {bins} and {bound}.")
        self.bins, self.bound = bins, bound
        self.n_params = 3 * bins - 1
        # Takes the bins' sizes to the knots, several times quicker than cumsum.
        running_sum = torch.ones(bins + 1, bins).tril(-1)
        running_sum[0], running_sum[-1] = -1, 2  # out of reach, so that the edges lie in a bin
        self.register_buffer("running_sum", running_sum, persistent=False)

    def forward(self, u: Tensor, params: Tensor) -> tuple[Tensor, Tensor]:
        x = self.in_unit_box(u)
        xi, s, d0, d1, y0, rise = self.find_bin(x, params, axis=0)
        height, log_slope = rational_quadratic(xi, s, d0, d1)
        return u.add(y0.addcmul(height, rise) - x, alpha=2 * self.bound), log_slope

    def inverse(self, v: Tensor, params: Tensor) -> tuple[Tensor, Tensor]:
        y = self.in_unit_box(v)
        t, s, d0, d1, x0, width = self.find_bin(y, params, axis=1)
        # The quadratic's root, arranged so that the discriminant is a sum of non-negative terms
        # and the denominator cannot cancel.
        q, st = lerp(d0, -d1, t), s * t
        root = (q * q).addcmul(st, s - st, value=4).sqrt()
        xi = st.add(root - q, alpha=0.5) / (s + root)
        u = v.add(x0.addcmul(xi, width) - y, alpha=2 * self.bound)
        return u, -rational_quadratic(xi, s, d0, d1)[1]

    def in_unit_box(self, values: Tensor) -> Tensor:
        """[-bound, bound] to [0, 1]. The tails go to the corners, which the spline leaves in place."""
        return hardtanh(values / (2 * self.bound) + 0.5, 0, 1)

    def find_bin(self, position: Tensor, params: Tensor, axis: int) -> tuple[Tensor, ...]:
        """Locates positions in [0, 1] along x (axis 0) or y (axis 1).

        Returns the relative position in the bin; s, d0 and d1; and the bin's start and size on the
        other axis. Sums over masks of zeros and ones pick these out quicker than an index would.
        """
        exponents = hardtanh(params.contiguous(), -MAX_EXPONENT, MAX_EXPONENT)
        log_sizes, log_slopes = exponents.split_with_sizes([2 * self.bins, self.bins - 1])
        sizes = log_sizes.exp2().view(2, self.bins, *position.shape)  # the widths, and the heights
        total = sizes.sum(1)

        knots = self.running_sum @ sizes.detach()[axis].view(self.bins, position.numel())
        knots = knots.view(self.bins + 1, *position.shape)
        passed = (position.detach() * total.detach()[axis] - knots).sign_().relu_()
        before, up_to = passed[1:], passed[:-1]  # masks over the bins
        inside = up_to - before

        starts, ends = (sizes * before).sum(1) / total, (sizes * up_to).sum(1) / total
        start, size = starts.unbind(), (ends - starts).unbind()
        # The outer knots have no parameter. Their sums are empty, so their slopes are 2^0 = 1.
        d0, d1 = (log_slopes * inside[1:]).sum(0).exp2(), (log_slopes * inside[:-1]).sum(0).exp2()
        relative = within_bin((position - start[axis]) / size[axis])
        return relative, size[1] / size[0], d0, d1, start[1 - axis], size[1 - axis]


def within_bin(relative: Tensor) -> Tensor:
    """Rounding can put a point on a knot just outside its bin. Moves it in, and keeps its gradient."""
    value = relative.detach()
    return relative + (value.clamp(0, 1) - value)


def rational_quadratic(xi: Tensor, s: Tensor, d0: Tensor, d1: Tensor) -> tuple[Tensor, Tensor]:
    """The relative height at relative position xi in a bin, and the spline's log-slope there."""
    a, b = lerp(d0, s, xi), lerp(s, d1, xi)
    denominator = lerp(b, a, xi)
    ratio = s / denominator
    return xi * a / denominator, torch.log(ratio * ratio * lerp(a, b, xi))
