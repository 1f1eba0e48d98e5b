"""The public learners (`BernoulliMixture`, `GPCA` and `BitEncoder`) and their shared numeric input."""
