"""Running cases. `runner` takes each to a `CaseResult`, through `verify` and `timing`; `tuner` searches its plans."""
