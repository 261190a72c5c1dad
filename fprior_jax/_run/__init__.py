"""Host code around the compiled loops: the driver, threads, meshes, progress and Ctrl-C."""
