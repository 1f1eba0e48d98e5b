"""Stibor's mixture of multivariate Bernoulli distributions, fitted by online EM."""

import math
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from ...runtime.schema import FloatArray
from ...runtime.simd import allocate_aligned_zeros, round_up_to_lanes
from ...snapshots import container
from ...snapshots.stored_names import STORED_NAMES
from ..learner import Kernels, Learner, check_condition, check_integer_setting
from . import kernels, moves
from .step import OUTCOME_DTYPE

_MIN_TRIAL_LENGTH, _MAX_TRIAL_LENGTH = 128, 2048  # strings
_MIN_SPLIT_GAIN = 5.0  # log-likelihood gain, in nats, needed to accept a challenger that is not smaller
_MIN_MERGE_GAIN = -2.0  # the same for a challenger with one component fewer
_STORED_STATE_DTYPE = np.dtype(
    [
        (STORED_NAMES["MixtureState"][name], kernels.STATE_DTYPE[name])
        for name in kernels.STATE_DTYPE.names or ()
    ]
)


class BernoulliMixture(Learner):
    """Scores a bit string by −log P(x), where P(x) = Σₘ αₘ Πᵢ θₘᵢ^xᵢ (1 − θₘᵢ)^(1 − xᵢ).

    x is a string such as "0110", a sequence of 0 and 1, or a mapping from names to numbers. Missing bits
    (absent, None or NaN) drop out of the product, and a bit not yet learned has probability 1/2.

    The n-th string moves the sufficient statistics by the step max(1/n, (n + step_offset)^−step_decay,
    min_step). With `step_decay=1, min_step=0` that is 1/n, and nothing is forgotten.

    Parameters
    ----------
    n_components
        The number of components, or "auto" to choose it by prequential likelihood as the stream runs.
    seed
        Seeds the splitting of components, and `sample`.
    max_components
        The upper limit on the number of components with "auto".
    threshold
        In a mapping, a data frame or a 2-D array, a value above this is a 1.
    pseudo_count
        Each component is smoothed with this many strings of the bits' overall frequencies.

    Examples
    --------
    >>> model = BernoulliMixture(n_components=2)
    >>> model.learn_many(["1100", "0011"] * 500)
    >>> round(model.score_one("1100"), 1)
    0.7
    >>> model.score_one("1010") > 10
    True

    References
    ----------
    T. Stibor, Discriminating self from non-self with finite mixtures of multivariate Bernoulli
    distributions, GECCO 2008.
    """

    _KERNELS: ClassVar[Kernels] = kernels
    _ACCEPTS_BITS = True

    def __init__(
        self,
        n_components: int | Literal["auto"] = 16,
        seed: int = 0,
        *,
        max_components: int = 32,
        threshold: float = 0.0,
        pseudo_count: float = 1.0,
        step_offset: float = 500.0,
        step_decay: float = 0.75,
        min_step: float = 2e-4,
    ) -> None:
        is_auto = n_components == "auto"
        self.n_components = (
            n_components if is_auto else check_integer_setting("n_components", n_components, 1, 1024)
        )
        self.seed = check_integer_setting("seed", seed, 0, 2**64 - 1)
        self.max_components = check_integer_setting("max_components", max_components, 1, 1024)
        check_condition(math.isfinite(threshold), f"threshold must be finite, not {threshold!r}")
        check_condition(
            1e-6 <= pseudo_count <= 1e6, f"pseudo_count must be from 1e-6 to 1e6, not {pseudo_count!r}"
        )
        check_condition(0 <= step_offset < math.inf, f"step_offset must be 0 or more, not {step_offset!r}")
        check_condition(0.5 <= step_decay <= 1, f"step_decay must be from 0.5 to 1, not {step_decay!r}")
        check_condition(0 <= min_step <= 0.5, f"min_step must be from 0 to 0.5, not {min_step!r}")
        self.threshold, self.pseudo_count = float(threshold), float(pseudo_count)
        self.step_offset, self.step_decay, self.min_step = (
            float(step_offset),
            float(step_decay),
            float(min_step),
        )

        self._component_limit = self.max_components if is_auto else int(n_components)
        self._state = np.zeros(1, kernels.STATE_DTYPE)
        self._state[["last_weight", "component_count", "deadline"]] = (
            1.0,
            1 if is_auto else self._component_limit,
            _MIN_TRIAL_LENGTH,
        )
        for name in "threshold", "pseudo_count", "step_offset", "step_decay", "min_step":
            self._state[name] = getattr(self, name)
        super().__init__(round_up_to_lanes(self._component_limit))

    @property
    def weights(self) -> FloatArray:
        """The mixing weights α, one for each component in use."""
        masses = self._get_statistics().masses + kernels.PSEUDO_MASS
        return np.asarray(masses / masses.sum())

    @property
    def probabilities(self) -> FloatArray:
        """θ, the probability of a 1, with shape (components, bits) and the bits in the order of `fields`."""
        slots = self._get_slot_view()[self._index.list_in_order()] / self._state["last_weight"]
        marginal_counts = slots[:, kernels.MARGINAL, :2] + 0.5
        prior = self.pseudo_count * marginal_counts[:, 1:] / marginal_counts.sum(axis=1, keepdims=True)
        probabilities = (slots[:, kernels.ONE] + prior) / (slots[:, kernels.TOTAL] + self.pseudo_count)
        return np.asarray(probabilities.T[: self._component_count])

    def responsibilities(self, x: object) -> FloatArray:
        """Return P(component | x) for each component."""
        self.score_one(x)
        return self._work[kernels.RESPONSIBILITIES, : self._component_count].copy()

    def log_likelihood(self, X: object) -> float:
        """Return Σ log P(x) over the rows of `X`."""
        return -float(self.score_many(X).sum())

    def aic(self, X: object) -> float:
        """Return 2k − 2 Σ log P(x) over `X`, with k = M − 1 + l·M parameters for M components and l bits."""
        return 2 * (self._component_count * (len(self._index.names) + 1) - 1) - 2 * self.log_likelihood(X)

    def log_tau(self, false_alert_rate: float, held_out: object = None) -> float:
        """Return the threshold log τ at which `is_self` is expected to reject at most `false_alert_rate` of
        self.

        The threshold is a quantile of log P over `held_out`, a batch that was not learned. By default it uses
        the prequential scores of the last 4,096 strings learned. τ itself would underflow on long strings.
        """
        check_condition(
            0 < false_alert_rate < 1, f"false_alert_rate must be between 0 and 1, not {false_alert_rate!r}"
        )
        state = self._state[0]
        log_probabilities = (
            state["recent_log_probabilities"][: state["string_count"]]
            if held_out is None
            else -self.score_many(held_out)
        )
        rank = math.floor(false_alert_rate * (len(log_probabilities) + 1))
        required_count = math.ceil(1 / false_alert_rate) - 1
        check_condition(
            rank > 0,
            f"false_alert_rate={false_alert_rate!r} needs {required_count} held-out strings, "
            f"and there are {len(log_probabilities)}",
        )
        # Just below the order statistic, so that strings tied with it are self.
        return math.nextafter(np.sort(log_probabilities)[rank - 1], -math.inf)

    def is_self(self, x: object, log_tau: float) -> bool:
        """Return whether log P(x) > `log_tau`, which is Stibor's decision rule."""
        return -self.score_one(x) > log_tau

    def sample(self, n: int, seed: int | None = None) -> list[str] | list[dict[int | str, int]]:
        """Return `n` random records: bit strings if the fields are positional, and otherwise dicts.

        `seed` defaults to the model's seed. The model does not change.
        """
        fields = self.fields
        check_condition(bool(fields), "cannot sample before the model has learned a string")
        rng = np.random.default_rng(self.seed if seed is None else seed)
        probabilities = self.probabilities[rng.choice(self._component_count, n, p=self.weights)]
        bits = (rng.random(probabilities.shape) < probabilities).astype(np.uint8)
        if fields == list(range(len(fields))):
            return [row.tobytes().decode() for row in bits + ord("0")]
        return [dict(zip(fields, row, strict=True)) for row in bits.tolist()]

    @property
    def _component_count(self) -> int:
        return int(self._state["component_count"][0])

    def _get_kernel_arrays(self) -> tuple[np.ndarray, ...]:
        return self._table, self._state, self._outcomes, self._work

    def _allocate_workspace(self, field_count: int) -> None:
        self._outcomes = np.zeros(field_count, OUTCOME_DTYPE)
        self._work = allocate_aligned_zeros(
            kernels.ODDS + 1 + field_count, round_up_to_lanes(self._component_limit)
        )

    def _get_slot_weights(self) -> FloatArray:
        return np.asarray(self._get_slot_view()[:, kernels.MARGINAL].sum(axis=1))

    def _get_learned_slots(self) -> NDArray[np.intp]:
        # A batch assigns slots to its fields before the kernel reaches their first values.
        slots = np.array(self._index.list_in_order(), np.intp)
        return slots[self._get_slot_weights()[slots] > 0]

    def _get_statistics(self) -> moves.Statistics:
        slots, last_weight = self._get_slot_view()[..., : self._component_count], self._state["last_weight"]
        return moves.Statistics(
            slots[0, 0] / last_weight, slots[self._get_learned_slots(), : kernels.TOTAL] / last_weight
        )

    def _handle_deadline(self) -> None:
        """Accept or reject the current challenger, if any, then start a new trial or a back-off period."""
        state, slots = self._state[0], self._get_slot_view()
        challenger_rows, is_backing_off = slots[:, kernels.CHALLENGER : kernels.MARGINAL], False
        if state["challenger_component_count"]:
            is_merge = state["challenger_component_count"] < state["component_count"]
            if state["log_likelihood_gain"] > (_MIN_MERGE_GAIN if is_merge else _MIN_SPLIT_GAIN):
                slots[:, : kernels.CHALLENGER] = challenger_rows
                state["component_count"], state["failure_count"] = state["challenger_component_count"], 0
            else:
                state["failure_count"] += 1
                is_backing_off = self.n_components != "auto"
            challenger_rows[:] = 0.0
        challenger = None if is_backing_off else self._propose_challenger()
        length = min(max(state["string_count"] // 16, _MIN_TRIAL_LENGTH), _MAX_TRIAL_LENGTH)
        if challenger is None:
            # A trial doubles the cost of learning, so back off after rejected challengers.
            state["challenger_component_count"] = 0
            length *= min(max(state["failure_count"], 1), 8)
        else:
            state["challenger_component_count"] = size = len(challenger.masses)
            counts = np.concatenate([challenger.counts, challenger.counts.sum(axis=1, keepdims=True)], axis=1)
            challenger_rows[0, 0, :size] = challenger.masses * state["last_weight"]
            challenger_rows[self._get_learned_slots(), :, :size] = counts * state["last_weight"]
        state["log_likelihood_gain"], state["trial_count"] = 0.0, state["trial_count"] + 1
        state["evaluation_start"], state["deadline"] = (
            state["string_count"] + length // 2,
            state["string_count"] + length,
        )

    def _propose_challenger(self) -> moves.Statistics | None:
        """Return the statistics after a merge, a split or both, or None if no move is allowed."""
        state, statistics = self._state[0], self._get_statistics()
        rng = np.random.default_rng([self.seed, state["trial_count"]])
        is_auto = self.n_components == "auto"
        if self._component_count > 1 and not (is_auto and state["trial_count"] % 2):
            j, k = moves.find_cheapest_merge(statistics)
            if not is_auto:
                return moves.split_component(moves.merge_components(statistics, j, k), rng)
            # A trial may contain no string of a rare component, so the merge must also lower the AIC.
            if moves.compute_merge_loss(statistics, j, k) < len(statistics.counts) + 1:
                return moves.merge_components(statistics, j, k)
        return (
            moves.split_component(statistics, rng) if self._component_count < self._component_limit else None
        )

    def _export(self) -> tuple[container.Values, container.Arrays]:
        values, arrays = super()._export()
        return values, {**arrays, "state": self._state.view(_STORED_STATE_DTYPE)}

    def _restore(self, values: container.Values, arrays: container.Arrays) -> None:
        super()._restore(values, arrays)
        self._state = self._validate_array(arrays, "state", self._state.view(_STORED_STATE_DTYPE)).view(
            kernels.STATE_DTYPE
        )
        state = self._state[0]
        is_valid = (
            0 < state["component_count"] <= self._component_limit
            and 0 <= state["challenger_component_count"] <= self._component_limit
        )
        check_condition(
            is_valid and state["string_count"] >= 0,
            "the component count does not match the settings, or the string count is negative",
        )
