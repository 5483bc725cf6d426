package dev.hutch;

import com.fasterxml.jackson.annotation.JsonProperty;

/** A file that code left for the caller. */
public record Artifact(
    String path, String mimeType, @JsonProperty("content_base64") byte[] content) {}
