"""TorchServe's keys that set nothing here."""

ACCEPTED = (
    "async_logging",
    "cpp_log_config",
    "io_ratio",
    "model_server_home",
    "netty_client_threads",
    "number_of_netty_threads",
    "plugins_path",
    "prefer_direct_buffer",
    "python",
    "ts_open_inference_protocol",
    "tsConfigFile",
    "use_native_io",
    "version",
    "vmargs",
)
"""Accepted without a word: they tune the JVM, or ask for something that is always on."""

UNSUPPORTED = {
    **dict.fromkeys(("ipex_enable", "ipex_gpu_enable"), "mserve does not use Intel's extension"),
    **dict.fromkeys(
        ("cpu_launcher_enable", "cpu_launcher_args"), "mserve shares out the cores itself"
    ),
    "initial_distribution_port": "torchrun takes a free port",
    "system_metrics_cmd": "mserve samples the host itself",
    "debug": "use log_level=debug, or `mserve run` to step through a handler",
}
"""Why each has no effect."""
