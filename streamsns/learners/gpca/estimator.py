"""Levasseur's generalised principal component analysis, fitted online."""

import zlib
from collections.abc import Mapping
from typing import ClassVar, Literal

import numpy as np
from river import base

from ...runtime.schema import FloatArray
from ...runtime.simd import round_up_to_lanes
from ...snapshots import container
from ..learner import Kernels, Learner, check_condition, check_integer_setting
from ..numeric_input import Table, make_frame_like
from . import families as family
from . import kernels, step, support

type Family = str | tuple[str, int]

_FAMILIES = {
    "gaussian": family.GAUSSIAN,
    "bernoulli": family.BERNOULLI,
    "poisson": family.POISSON,
    "exponential": family.EXPONENTIAL,
    "gamma": family.GAMMA,
}
_SCORINGS = {
    "combined": kernels.COMBINED,
    "paper": kernels.PAPER,
    "residual": kernels.RESIDUAL,
    "likelihood": kernels.LIKELIHOOD,
}
_MAX_MEAN_RATIO = 50  # a sampled gamma mean is at most this many times the one at b


def _validate_family(family_spec: object) -> Family:
    if isinstance(family_spec, tuple | list) and len(family_spec) == 2 and family_spec[0] == "binomial":
        return "binomial", check_integer_setting("a binomial's number of trials", family_spec[1], 1, 2**53)
    choices = ", ".join(map(repr, _FAMILIES))
    is_known = isinstance(family_spec, str) and family_spec in _FAMILIES
    check_condition(is_known, f"a family is one of {choices} or ('binomial', trials), not {family_spec!r}")
    return str(family_spec)


class GPCA(Learner, base.Transformer):
    """Models each field by an exponential family whose natural parameters lie in a subspace: θ = b + V·a.

    x maps names to numbers. A record is projected by minimising its Bregman divergence from θ, with a
    Gaussian prior on a whose covariance is learned. Missing fields (absent, None or NaN) are omitted. So
    is a value outside its family's support, which adds 100 to the score unless `scoring` is "paper".

    Parameters
    ----------
    n_components
        The dimension of the subspace.
    families
        One family for all fields, or a mapping from names to families, with "gaussian" for the rest:
        "gaussian", "bernoulli", ("binomial", trials), "poisson", "exponential" or "gamma".
    seed
        Seeds the starting subspace, and `sample`.
    scoring
        "combined" is half of a's squared Mahalanobis distance plus half of Σ deviance / dispersion, and
        "residual" is the second part alone. "paper" is the Euclidean distance of a from its mean,
        and projects as the paper does, without the prior; so does `transform_one` then.
        "likelihood" is −log p(x) under the mixture of support points.
    support_points
        The number of support points to fit. The default is 32 for "likelihood", and otherwise 0.
    min_step, max_step
        The step size rises towards `max_step` while the subspace drifts, and otherwise falls to `min_step`.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> model = GPCA(n_components=1, families={"requests": "poisson"})
    >>> for load in rng.normal(size=2000):
    ...     model.learn_one({"cpu": 50 + 10 * load + rng.normal(), "requests": rng.poisson(np.exp(4 + load))})
    >>> model.score_one({"cpu": 60, "requests": 150}) < 2
    True
    >>> model.score_one({"cpu": 60, "requests": 20}) > 20
    True

    References
    ----------
    C. Levasseur, K. Kreutz-Delgado, U. Mayer and G. Gancarz, Data-pattern discovery methods for
    detection in nongaussian high-dimensional data sets, Asilomar 2005.
    """

    _KERNELS: ClassVar[Kernels] = kernels
    _ACCEPTS_BITS = False

    def __init__(
        self,
        n_components: int = 2,
        families: Family | Mapping[str, Family] | Mapping[int, Family] | None = None,
        seed: int = 0,
        *,
        scoring: Literal["combined", "paper", "residual", "likelihood"] = "combined",
        support_points: int | None = None,
        min_step: float = 1e-4,
        max_step: float = 1e-2,
    ) -> None:
        self.n_components = check_integer_setting("n_components", n_components, 1, 256)
        self.families: Family | dict[str, Family] | None = None
        if isinstance(families, Mapping):
            self.families = {
                str(name): _validate_family(family_spec) for name, family_spec in families.items()
            }
        elif families is not None:
            self.families = _validate_family(families)
        self.seed = check_integer_setting("seed", seed, 0, 2**64 - 1)
        check_condition(
            scoring in _SCORINGS, f"scoring is one of {', '.join(map(repr, _SCORINGS))}, not {scoring!r}"
        )
        self.scoring = scoring
        needs_points = scoring == "likelihood"
        self.support_points = support_points
        if support_points is not None:
            self.support_points = check_integer_setting(
                "support_points", support_points, int(needs_points), 4096
            )
        check_condition(
            0 <= min_step <= max_step <= 0.5, "the steps must satisfy 0 ≤ min_step ≤ max_step ≤ 0.5"
        )
        self.min_step, self.max_step = float(min_step), float(max_step)

        point_count = 32 * needs_points if support_points is None else support_points
        self._points = np.zeros((point_count, support.POINT + n_components))
        self._points[:1, support.MASS] = 1.0
        super().__init__(step.allocate_table(0, n_components).shape[1])
        self._table[0, [kernels.STEP, kernels.MIN_STEP, kernels.MAX_STEP]] = min_step, min_step, max_step
        self._table[0, kernels.SCORING] = _SCORINGS[scoring]

    @property
    def offset(self) -> FloatArray:
        """The offset b, in the order of `fields`."""
        return self._get_columns()[:, step.OFFSET]

    @property
    def basis(self) -> FloatArray:
        """The basis V, with shape (fields, n_components): orthonormal, with zero columns beyond its rank."""
        return self._factorize_loadings()[0]

    @property
    def dispersions(self) -> FloatArray:
        """The dispersion φ of each field: a Gaussian's variance, 1 / a gamma's shape, and otherwise 1."""
        no_thetas = np.empty((1, 0))
        return np.array(
            [1 / kernels.compute_column_means(c, c[step.DISPERSION], no_thetas) for c in self._get_columns()]
        )

    @property
    def support(self) -> tuple[FloatArray, FloatArray]:
        """The support points' coordinates, as (points, n_components), and their masses."""
        points = self._points[self._points[:, support.MASS] > 0]
        return points[:, support.POINT :] @ self._factorize_loadings()[1].T, points[:, support.MASS]

    def transform_one(self, x: object) -> dict[int, float]:
        """Return the subspace coordinates a of the record `x`, with the keys 0, 1, …."""
        return dict(enumerate(self._compute_coordinates([x])[0].tolist()))

    def transform_many(self, X: object) -> Table:
        """Return `transform_one` of each row of `X`, as a frame of the same library or a list of dicts."""
        return make_frame_like(X, range(self.n_components), self._compute_coordinates(X))

    def sample(self, n: int, seed: int | None = None) -> list[dict[int | str, float]]:
        """Return `n` random records, with a drawn from the support points, if any, or else from its prior.

        `seed` defaults to the model's seed. The model does not change.
        """
        columns = self._get_columns()
        check_condition(len(columns) > 0, "cannot sample before the model has learned a record")
        rng = np.random.default_rng(self.seed if seed is None else seed)
        dispersions = columns[:, step.DISPERSION]
        if len(self._points):
            z = rng.choice(self._points, round_up_to_lanes(n), p=self._compute_point_masses())[
                :, support.POINT :
            ]
            mixture_dispersions = self._get_slot_view()[
                self._index.list_in_order(), kernels.METADATA, kernels.MIXTURE_DISPERSION
            ]
            dispersions = np.where(mixture_dispersions > 0, mixture_dispersions, dispersions)
        else:
            z = rng.standard_normal((round_up_to_lanes(n), self.n_components))
        shifts = self._get_loadings() @ z.T
        is_gamma = columns[:, step.FAMILY] >= family.EXPONENTIAL
        # A Gaussian z can give θ ≥ 0, which is invalid for a gamma field. Shrink such draws radially.
        boundary_ratio = (shifts[is_gamma] / -self.offset[is_gamma, None]).max(axis=0, initial=0) / (
            1 - 1 / _MAX_MEAN_RATIO
        )
        thetas = self.offset[:, None] + shifts / np.maximum(boundary_ratio, 1) ** 2
        samples = []
        for column, dispersion, means in zip(columns, dispersions, thetas, strict=True):
            precision = kernels.compute_column_means(column, dispersion, means[None])
            samples.append(
                family.sample_values(
                    int(column[step.FAMILY]), means[:n], column[step.TRIALS], precision, rng
                ).tolist()
            )
        fields = self.fields
        return [dict(zip(fields, row, strict=True)) for row in zip(*samples, strict=True)]

    def _compute_point_masses(self) -> FloatArray:
        return np.asarray(self._points[:, support.MASS] / self._points[:, support.MASS].sum())

    def _get_columns(self) -> FloatArray:
        return self._get_slot_view()[self._index.list_in_order(), 0]

    def _get_loadings(self) -> FloatArray:
        return self._get_columns()[:, step.LOADINGS : step.LOADINGS + self.n_components]

    def _factorize_loadings(self) -> tuple[FloatArray, FloatArray]:
        """Return the QR factors V and R of the loadings W.

        R has a positive diagonal, so that V is continuous in W, as a downstream pipeline step requires.
        """
        basis, upper_triangular = np.linalg.qr(self._get_loadings())
        signs, rank_deficit = (
            np.where(upper_triangular.diagonal() < 0, -1.0, 1.0),
            self.n_components - len(upper_triangular),
        )
        basis, upper_triangular = basis * signs, upper_triangular * signs[:, None]
        if rank_deficit:
            return np.pad(basis, ((0, 0), (0, rank_deficit))), np.pad(
                upper_triangular, ((0, rank_deficit), (0, 0))
            )
        return basis, upper_triangular

    def _compute_coordinates(self, X: object) -> FloatArray:
        output = self._score_rows(self._read_many(X), 1 + self.n_components)
        return np.asarray((output[:, None, 1:] * self._factorize_loadings()[1]).sum(axis=2))

    def _get_kernel_arrays(self) -> tuple[np.ndarray, ...]:
        return self._table, self._work, self._points

    def _allocate_workspace(self, field_count: int) -> None:
        self._work = step.allocate_workspace(field_count, self.n_components)

    def _initialize_slot(self, slot: int, key: str) -> None:
        family_spec = (
            self.families.get(key) if isinstance(self.families, dict) else self.families
        ) or "gaussian"
        rows = self._get_slot_view()[slot]
        rows[0, [step.FAMILY, step.TRIALS]] = (
            (_FAMILIES[family_spec], 1) if isinstance(family_spec, str) else (family.BINOMIAL, family_spec[1])
        )
        rows[kernels.METADATA, kernels.KEY] = zlib.crc32(f"{self.seed} {key}".encode(errors="replace"))

    def _get_slot_weights(self) -> FloatArray:
        return self._get_slot_view()[:, 0, step.TOTAL_WEIGHT]

    def _export(self) -> tuple[container.Values, container.Arrays]:
        values, arrays = super()._export()
        points = self._points.copy()
        points[:, support.RESPONSIBILITY] = 0.0
        return values, {**arrays, "points": points}

    def _restore(self, values: container.Values, arrays: container.Arrays) -> None:
        super()._restore(values, arrays)
        self._points = self._validate_array(arrays, "points", self._points)
        counts = self._get_slot_view()[:, kernels.METADATA, kernels.COUNT]
        check_condition(
            counts[0] == 0 and bool((counts >= 0).all()),
            "array 'table' has an invalid value count for a field",
        )
