package dev.hutch;

/** The address of a server that listens in a sandbox. */
public record PortLink(String url, String browserUrl, String token) {}
