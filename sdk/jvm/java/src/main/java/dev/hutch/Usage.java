package dev.hutch;

/** What something cost. All but the wall time may be null. */
public record Usage(double wallMs, Double cpuMs, Long peakMemoryKb) {}
