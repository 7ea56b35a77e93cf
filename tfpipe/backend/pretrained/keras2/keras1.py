"""Keras 1's names for layers and arguments, as those of Keras 2."""

from __future__ import annotations

from tfpipe.backend.pretrained.keras2.configs import Config

_CLASSES = {"Convolution1D": "Conv1D", "Convolution2D": "Conv2D"}
_MERGES = {"sum": "Add", "mul": "Multiply", "ave": "Average", "max": "Maximum"}
_ARGUMENTS = {
    "nb_filter": "filters",
    "filter_length": "kernel_size",
    "border_mode": "padding",
    "subsample": "strides",
    "subsample_length": "strides",
    "stride": "strides",
    "pool_length": "pool_size",
    "bias": "use_bias",
    "p": "rate",
    "sigma": "stddev",
    "inner_activation": "recurrent_activation",
    "dropout_W": "dropout",
    "dropout_U": "recurrent_dropout",
    "output_dim": "units",
    "W_regularizer": "kernel_regularizer",
    "U_regularizer": "recurrent_regularizer",
    "b_regularizer": "bias_regularizer",
    "W_constraint": "kernel_constraint",
    "b_constraint": "bias_constraint",
}
_OF_EMBEDDING = {
    "W_regularizer": "embeddings_regularizer",
    "W_constraint": "embeddings_constraint",
}
_DROPPED = ("init", "inner_init", "forget_bias_init", "consume_less", "input_length", "input_dtype")


def upgraded(kind: str, saved: Config) -> tuple[str, Config]:
    if saved.get("dim_ordering") == "th":
        raise ValueError("it has Theano's order of axes, and Keras 1 did not record its backend")
    if kind == "Merge":
        if saved["mode"] == "concat":
            return "Concatenate", {"name": saved["name"], "axis": saved["concat_axis"]}
        if saved["mode"] not in _MERGES:
            raise ValueError("only the modes concat, sum, mul, ave and max are read")
        return _MERGES[saved["mode"]], {"name": saved["name"]}
    if kind == "BatchNormalization" and saved.get("mode"):
        raise ValueError("only its mode 0 is read")
    names = _OF_EMBEDDING if kind == "Embedding" else _ARGUMENTS
    unused = ("dim_ordering", "mode", "dropout" if kind == "Embedding" else "input_dim", *_DROPPED)
    config = {names.get(key, key): value for key, value in saved.items() if key not in unused}
    if "nb_row" in config:
        config["kernel_size"] = config.pop("nb_row"), config.pop("nb_col")
    for key, value in config.items():
        if value and key.endswith("_regularizer"):
            config[key] = {"class_name": "L1L2", "config": {"l1": value["l1"], "l2": value["l2"]}}
        elif value and key.endswith("_constraint"):
            rest = {"max_value" if k == "m" else k: v for k, v in value.items() if k != "name"}
            config[key] = {"class_name": value["name"], "config": rest}
    return _CLASSES.get(kind, kind), config
