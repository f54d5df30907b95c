"""Records of calls, their cost, the log, reports and telemetry."""
