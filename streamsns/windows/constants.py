"""The statistical constants of paging, each with its unit and its source.

Sources: *derived* from a stated requirement; *searched* on a coarse grid against real labelled streams and
healthy synthetic ones; or *fitted* by `python -m benchmarks.fit_pages`, which also reports the score with
each source held out.
"""

# Windows. Derived: a flood pages within one short window, and a window holds enough events to count.
WINDOW_SECONDS = (1.0, 10.0, 60.0, 600.0, 3600.0, 86_400.0, 604_800.0)
MIN_WINDOW_EVENTS = 2.0  # events, on average
MIN_FINEST_WINDOW_EVENTS = 16.0  # events; also the least for a window without timestamps, or of proportions
MAX_MEAN_WINDOW_SECONDS = 10.0

# Forecast. Searched.
LEVEL_WINDOWS = 60.0  # time constant of the level
FAST_LEVEL_WINDOWS = 4.0
ERROR_WINDOWS = 500.0  # time constant of each predictor's mean absolute error
SEASONAL_ERROR_RATIO = 0.9  # to the simpler predictor's error, below which a season is used
MAX_RESIDUAL_STD = 4.0  # standard deviations, at which a residual is clipped
LOG_OFFSET = 0.1  # of the mean, which is added before a logarithm
PRECEDENT_RATIO = 0.25  # of the residual; a value this near to an earlier level is explained by that level

# Ranges. Searched.
BLOCK_WINDOWS = 32.0  # A block contributes one maximum and one minimum to a range.
EXTREME_COUNT = 5  # A range ends at the fifth most extreme block,
BLOCKS_PER_RANK = 5.0  # or at a more extreme one while the series has fewer than 20 blocks.
RANGE_BLOCKS = 4000.0  # time constant with which extremes decay; at least a month
NEW_SEASON_SHRINKAGE = 0.25  # of the residuals' ranges, once a season predicts clearly better
MEAN_WINDOWS = 2000.0  # time constant of a statistic's mean and mean absolute deviation
OWN_SIDE_WEIGHT = 0.6  # of the exceeded side, in the unit of an exceedance
MAX_EXCEEDANCE = 5.0  # log(1 + units)
LARGE_EXCEEDANCE = 2.0  # the same; more counts only if it lasts, in a light-tailed series
MIN_EXCEEDANCE = 0.04  # the same; less is not scored
FROZEN_LEARNING_WINDOWS = 256.0  # A frozen detector still learns a series with less history.

# Changes below these fractions of the level are negligible. Searched.
MIN_MEAN_CHANGE = 0.02
MIN_COUNT_CHANGE = 0.15  # of the square root of a count

# Excursions, which a series learns only in part. Searched.
EXCURSION_EXCEEDANCE = 0.2  # log(1 + units), at which an excursion starts
EXCURSION_HYSTERESIS = 0.3  # fraction of that, down to which it continues
EXCURSION_YOUTH_WINDOWS = 96.0  # history at which both thresholds are twice as high
EXCURSION_IDLE_WINDOWS = 8.0
EXCURSION_BLOCK_WINDOWS = 96  # after which a continuing excursion counts as another block
EXCURSION_GROWTH = 2.0  # the most that one excursion adds to a range, as a fraction of its width
MIN_ACCEPTANCE_WINDOWS = 12.0
MIN_SUSTAINED_FRACTION = 0.75  # of its windows, in which an excursion must be active to be a new level
RUN_RESIDUAL_STD = 3.0  # standard deviations, from which a window continues a run
MAX_RUN_WINDOWS = 16.0

# Alarms and incidents. Searched.
ALARM_HYSTERESIS = 0.8  # score below the threshold, down to which an alarm stays active
ALARM_IDLE_WINDOWS = 48.0  # without activity, after which an alarm ends
MIN_ALARM_IDLE_SECONDS = 600.0
MAX_ALARM_IDLE_SECONDS = 86_400.0  # or the idle windows of an excursion, if those are longer
REPORT_WINDOWS = 2.0  # between two reports of an active alarm
ENTITY_LINK_WINDOWS = 6.0  # An alarm joins an incident in which its entity was active this recently,
ONSET_LINK_WINDOWS = 3.0  # or one that gained an alarm this recently.
SYMPTOM_LINK_WINDOWS = 8.0  # Alarms in different fields are linked only if they start this close together.
MIN_LINK_SECONDS = 30.0  # the least length of a window, in these three
ALARM_LOAD_WINDOWS = 2000.0  # time constant of the stream's count of recent alarms
CRITICAL_SCORE = 1.0  # above the threshold

# The coefficients of `alerting.alarm_score.compute_score`. Fitted.
ALARM_WEIGHTS = {
    "threshold": 0.28,
    "peak": 0.44,
    "magnitude": 0.15,
    "youth": 1.25,
    "wander": 1.43,
    "heavy_tail": 0.27,
    "heavy_tail_run": 0.31,
    "white_noise": 0.65,
    "extreme": 0.75,
    "run": 0.66,
    "fall": -0.35,
    "known_value": 0.57,
    "series_count": 0.27,
    "horizon": 0.15,
    "excursion_count": 0.26,
    "peer_spikes": 0.48,
    "breadth": -0.01,
    "alarm_load": 0.13,
}
STATISTIC_OFFSETS = (0.0, -1.57, -0.62, 0.06, -0.68, 0.15, 0.29, -0.27)
AGGREGATE_OFFSETS = (0.0, -0.93, -2.31, -0.3, 0.37, -0.09, 0.03, -0.12, -0.05, -0.77)
