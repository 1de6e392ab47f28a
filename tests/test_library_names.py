"""Runs the code in the tables of book/libraries.md, as printed, and checks the traps listed there."""

import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import torch
from torch import distributions, nn
from torch.distributions import Distribution
from torch.testing import assert_close

import nflib

PAGE = (Path(__file__).parents[1] / "book" / "libraries.md").read_text("utf-8")
D, H, N, M = 4, 16, 7, 3
MASK = torch.tensor([1.0, 0.0, 1.0, 0.0])
NORMAL = distributions.Independent(distributions.Normal(torch.zeros(D), 1.0), 1)


def require(name):
    return pytest.importorskip(name, reason="needs the peers extra")


def shaken(module):
    """Far from the identity, where a wrong direction or sign shows."""
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
    return module


def autograd_log_det(function, points):
    jacobian = torch.autograd.functional.jacobian(lambda u: function(u).sum(0), points)
    return jacobian.transpose(0, 1).slogdet()[1]


def close(actual, expected):
    assert_close(actual, expected, atol=1e-3, rtol=1e-3)


class Library:
    """A library's table, and the names that its cells use. `flow` stacks the two `layers`."""

    def __init__(self, heading, modules, **names):
        section = PAGE.split(f"\n## {heading}\n")[1].split("\n## ")[0]
        self.rows = dict(re.findall(r"^\| (`.+?) \| (.+) \|$", section, re.MULTILINE))
        self.heading = heading
        self.names = {key: value for module in modules for key, value in vars(module).items()}
        self.names |= {"d": D, "h": H, "n": N, "m": M, "mask": MASK, **names}
        self.layers = names["layers"]
        self.flow = self.names["flow"] = self.run("`Flow`")

    def run(self, row, **names):
        scope = self.names | names
        first, *rest = re.findall(r"`(.+?)`", self.rows[row])
        if ", then " not in self.rows[row]:
            return eval(first, scope)
        exec(first, scope)
        return scope[first.split(" = ")[0]], eval(rest[0], scope)

    def called(self, u):
        for layer in self.layers:
            u, _ = self.run("`layer(u)`", layer=layer, u=u)
        return u

    def architecture(self, row):
        built = self.run(row)
        return shaken(built if self.heading == "zuko" else self.run("`Flow`", layers=[built]))


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture
def zuko(monkeypatch):
    # Importing zuko overwrites both attributes; monkeypatch puts torch's back after the test.
    monkeypatch.setattr(Distribution, "_validate_args", False)
    monkeypatch.setattr(Distribution, "arg_constraints", {})
    flows = require("zuko").flows
    maf = flows.MAF(D, transforms=2)
    return Library(
        "zuko",
        [require("zuko.transforms"), flows],
        layers=list(shaken(maf).transform.transforms),
        base=maf.base,
        maf=maf,
        conditional=shaken(flows.MAF(D, context=2)),
        coupling=flows.GeneralCouplingTransform(D, mask=MASK),
    )


@pytest.fixture
def nflows():
    transforms, flows = require("nflows.transforms"), require("nflows.flows")
    base = require("nflows.distributions").StandardNormal([D])
    layer = transforms.MaskedAffineAutoregressiveTransform
    layers = [shaken(layer(D, H)) for _ in range(2)]

    def make_net(inputs, outputs):
        return require("nflows.nn.nets").ResidualNet(inputs, outputs, H)

    return Library(
        "nflows",
        [transforms, flows],
        layers=layers,
        base=base,
        transform=transforms.CompositeTransform(layers),
        make_net=make_net,
        conditional=shaken(flows.Flow(layer(D, H, context_features=2), base)),
        coupling=transforms.AffineCouplingTransform(MASK, make_net),
    )


@pytest.fixture
def normflows():
    package = require("normflows")
    base = package.distributions.DiagGaussian(D, trainable=False)
    layer = package.flows.MaskedAffineAutoregressive
    nets = {"shift_net": nn.Linear(D, D), "scale_net": nn.Linear(D, D)}
    return Library(
        "normflows",
        [package, package.flows],
        layers=[shaken(layer(D, H)) for _ in range(2)],
        base=base,
        conditional=shaken(package.ConditionalNormalizingFlow(base, [layer(D, H, 2)])),
        coupling=package.flows.MaskedAffineFlow(MASK, *nets.values()),
        **nets,
    )


@pytest.fixture
def pytorch():
    layers = [
        distributions.AffineTransform(nn.Parameter(torch.randn(D)), 0.5, event_dim=1),
        distributions.IndependentTransform(distributions.SoftplusTransform(), 1),
    ]
    t = distributions.ComposeTransform(layers)
    return Library("torch.distributions", [distributions], layers=layers, base=NORMAL, t=t)


@pytest.fixture(params=["zuko", "nflows", "normflows", "pytorch"])
def library(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["zuko", "nflows", "normflows"])
def peer(request):
    return request.getfixturevalue(request.param)


def convention(row, heading):
    """A cell of the page's first table."""
    columns = ["nflib", "zuko", "nflows", "normflows", "torch.distributions"]
    line = next(line for line in PAGE.splitlines() if line.startswith(f"| {row} |"))
    return line.split("|")[2 + columns.index(heading)].strip()


def test_a_log_det_belongs_to_the_map_just_applied(library):
    layer, u = library.layers[1], torch.randn(N, D)
    v, log_det = library.run("`layer(u)`", layer=layer, u=u)
    expected = autograd_log_det(lambda u: library.run("`layer(u)`", layer=layer, u=u)[0], u)
    assert expected.abs().min() > 0.02
    close(log_det, expected)
    close(library.run("`layer.inverse(v)`", layer=layer, v=v), (u, -expected))
    turned = library.run("`Inverse(layer)`", layer=layer)
    close(library.run("`layer(u)`", layer=turned, u=v), (u, -expected))


def test_what_calling_a_layer_returns(library):
    layer = library.layers[0]() if library.heading == "zuko" else library.layers[0]
    is_pair = isinstance(layer(torch.randn(N, D)), tuple)
    assert is_pair == ("log-det" in convention("and returns", library.heading))


def test_direction_order_and_density(library):
    u = torch.randn(N, D)
    v, log_det = library.called(u), autograd_log_det(library.called, u)
    is_g = "our $g$" in convention("calling a layer maps", library.heading)
    x, z, log_det_g = (u, v, log_det) if is_g else (v, u, -log_det)
    close(library.run("`flow.log_prob(x)`", x=x), NORMAL.log_prob(z) + log_det_g)
    for row, expected in [
        ("`flow.to_base(x)`", (z, log_det_g)),
        ("`flow.to_data(z)`", (x, -log_det_g)),
    ]:
        bare = "without the log-det" in library.rows[row]
        close(library.run(row, x=x, z=z), expected[0] if bare else expected)


def test_sampling(library):
    x = library.run("`flow.sample(n)`")
    assert x.shape == (N, D)
    assert x.requires_grad == (convention("`sample` keeps gradients", library.heading) == "yes")
    is_pair = library.rows["`flow.sample(n)`"].endswith("[0]`")
    assert is_pair == ("log" in convention("`sample` returns", library.heading))
    x, log_prob = library.run("`flow.rsample_and_log_prob(n)`")
    assert x.requires_grad
    close(log_prob, library.run("`flow.log_prob(x)`", x=x))


def test_context(peer):
    flow, x, c = peer.names["conditional"], torch.randn(M, D), torch.randn(M, 2)
    here, there = (peer.run("`flow.log_prob(x, c)`", flow=flow, x=x, c=c) for c in (c, c + 3))
    assert here.shape == (M,) and not torch.allclose(here, there)
    shape = re.search(r"shape `(.+)`", peer.rows["`flow.sample(n, c)`"])[1]
    assert peer.run("`flow.sample(n, c)`", flow=flow, c=c).shape == eval(shape, peer.names)


def test_masks(peer):
    u = torch.randn(N, D)
    v, _ = peer.run("`layer(u)`", layer=shaken(peer.names["coupling"]), u=u)
    ones_are_kept = "kept" in convention("a coupling mask's 1", peer.heading)
    assert torch.equal((u == v).all(0), int(ones_are_kept) == MASK)


@pytest.mark.parametrize(
    ("row", "passes"),
    [
        ("`maf`", [1, D]),
        ("`iaf`", [D, 1]),
        ("`realnvp`", [1, 1]),
        ("`nsf`", [1, D]),
        ("`nsf`, coupling", [1, 1]),
    ],
)
def test_architectures(peer, row, passes):
    flow, calls = peer.architecture(row), Counter()
    for module in flow.modules():
        if type(module).__name__.endswith("Linear"):  # zuko has a Linear of its own
            module.register_forward_hook(lambda module, *_: calls.update([module]))

    def count(row):
        calls.clear()
        peer.run(row, flow=flow, x=torch.randn(N, D))
        return max(calls.values())

    # zuko's inverse makes one more pass, for the log-det.
    extra = int(peer.heading == "zuko" and row == "`iaf`")
    assert [count("`flow.log_prob(x)`") - extra, count("`flow.sample(n)`")] == passes
    far = torch.full((1, D), 5.5)  # outside every box, where only a spline is the identity
    unmoved = torch.allclose(peer.run("`flow.log_prob(x)`", flow=flow, x=far), NORMAL.log_prob(far))
    assert unmoved == ("nsf" in row)


@pytest.mark.parametrize("name", ["zuko", "normflows"])
def test_spline_boxes(request, name):
    library = request.getfixturevalue(name)
    _, edge = eval(convention("default spline box", name).strip("$"))
    x = torch.tensor([[-edge - 0.01], [edge + 0.01], [0.2 - edge], [edge - 0.2]]).expand(4, D)
    z, _ = library.run("`flow.to_base(x)`", flow=library.architecture("`nsf`"), x=x)
    assert (z == x).all(1).tolist() == [True, True, False, False]


def test_our_own_column():
    u = torch.randn(N, D)
    v, _ = shaken(nflib.Coupling(MASK, nflib.AffineMap()))(u)
    assert torch.equal((u == v).all(0), MASK == 1)
    assert nflib.SplineMap().bound == 4
    x = nflib.maf(D, context_dim=2).sample(N, torch.randn(M, 2))
    assert x.shape == (N, M, D) and not x.requires_grad


def test_zuko_nice_scales(zuko):
    flows = []
    for name in ["NICE", "RealNVP"]:
        torch.manual_seed(0)
        flows.append(zuko.names[name](D))
    x = torch.randn(N, D)
    nice, realnvp = (zuko.run("`flow.to_base(x)`", flow=flow, x=x) for flow in flows)
    close(nice, realnvp)
    assert nice[1].abs().max() > 0.02


def test_importing_zuko_switches_off_validation(zuko):
    script = "import zuko, torch; torch.distributions.Normal(0.0, -1.0)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_what_zuko_overwrites_is_back_afterwards():
    assert isinstance(vars(Distribution)["arg_constraints"], property)


def test_nflows_traps(nflows):
    spline = nflows.names["MaskedPiecewiseRationalQuadraticAutoregressiveTransform"](D, H)
    spline(torch.linspace(0.001, 0.999, D)[None])
    for outside in [-0.01, 1.01]:
        with pytest.raises(nflows.names["InputOutsideDomain"]):
            spline(torch.full((1, D), outside))
    coupling = nflows.names["coupling"]
    nn.init.constant_(coupling.transform_net.final_layer.bias, 100.0)
    _, log_det = coupling(torch.randn(N, D))
    assert_close((log_det / MASK.sum()).exp(), torch.full((N,), 1.001))


def test_normflows_losses(normflows):
    flow, x = normflows.flow, torch.randn(N, D)
    close(flow.forward_kld(x), -flow.log_prob(x).mean())
    flow.p = NORMAL
    torch.manual_seed(1)
    x, log_q = flow.sample(N)
    torch.manual_seed(1)
    close(flow.reverse_kld(N), -(NORMAL.log_prob(x) - log_q).mean())


def test_normflows_traps(normflows):
    x = torch.randn(N, D)
    with pytest.raises(NotImplementedError):
        normflows.run("`Flow`", layers=[normflows.names["Planar"]((D,))]).log_prob(x)
    with pytest.raises(TypeError, match="context"):
        normflows.run("`maf`")(x, context=x)
    base = normflows.names["base"]
    assert [len(list(each.parameters())) for each in (type(base)(D), base)] == [2, 0]


def test_torch_sums_log_slopes_only_over_event_dimensions():
    exp, x = distributions.ExpTransform(), torch.rand(N, D)
    assert exp.log_abs_det_jacobian(x, x.exp()).shape == (N, D)
    bare, summed = (
        distributions.TransformedDistribution(base, [exp]).log_prob(x)
        for base in (NORMAL.base_dist, NORMAL)
    )
    assert bare.shape == (N, D)
    close(summed, bare.sum(1))


@pytest.mark.parametrize(("cache_size", "inversions"), [(0, 1), (1, 0)])
def test_torch_inverts_a_draw_unless_it_is_cached(monkeypatch, cache_size, inversions):
    exp, calls = distributions.ExpTransform(cache_size=cache_size), []
    monkeypatch.setattr(exp, "_inverse", lambda v: calls.append(v) or v.log())
    flow = distributions.TransformedDistribution(NORMAL, [exp])
    flow.log_prob(flow.rsample((N,)))
    assert len(calls) == inversions


def test_a_module_does_not_see_inside_a_torch_transform(pytorch):
    model = nn.Module()
    model.layer = pytorch.layers[0]
    assert isinstance(model.layer.loc, nn.Parameter) and not list(model.parameters())
