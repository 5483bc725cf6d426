package dev.hutch;

/** A {@code file}, {@code folder}, {@code symlink} or {@code other}. */
public record FileEntry(
    String path, String name, String type, long size, String mode, String modifiedAt) {}
