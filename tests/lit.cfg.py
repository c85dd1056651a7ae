# ruff: noqa: F821
# lit defines `config` and `lit_config`.
import lit.formats

config.name = "Braze"
config.suffixes = [".mlir"]
config.excludes = ["fixtures"]
config.test_format = lit.formats.ShTest()
config.test_exec_root = lit_config.params["output"]
