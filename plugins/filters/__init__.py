"""The built-in tensor filters."""

from tensorstep.core.hookspecs import hookimpl


@hookimpl
def tensorstep_filters():
    from tensorstep.core.filter import Filter

    def screen(trace):
        kinds = trace.columns["kinds"]
        return kinds & 7 != 0, kinds == 8

    return [Filter("has_inf_or_nan", lambda tensor: tensor.kinds & 7, "Any NaN or Inf.", screen)]
