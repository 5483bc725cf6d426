package dev.hutch;

import java.util.Map;

/** A sandbox as it stands. */
public record SandboxInfo(
    String id,
    String state,
    String environment,
    Map<String, String> labels,
    String createdAt,
    String expiresAt) {}
