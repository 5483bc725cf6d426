package dev.hutch;

/** A connection that the network policy refused, and how to allow it. */
public record RefusedHost(String host, Integer port, String reason, String fix) {}
