package dev.hutch;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.List;

/** A sandbox's files. Relative paths start from its folder, which is usually /workspace. */
public final class SandboxFiles {
  private final Link link;

  SandboxFiles(Link link) {
    this.link = link;
  }

  /** The whole file. */
  public byte[] read(String path) {
    return link.download(route("", path));
  }

  /** The whole file, as UTF-8. */
  public String readText(String path) {
    return new String(read(path), UTF_8);
  }

  /** Makes missing folders. A write that fails leaves the old file whole. */
  public FileEntry write(String path, byte[] content) {
    return Json.read(link.call("PUT", route("", path), content), FileEntry.class);
  }

  /** Writes UTF-8. */
  public FileEntry write(String path, String content) {
    return write(path, content.getBytes(UTF_8));
  }

  /** What is there. */
  public FileEntry stat(String path) {
    return entry("GET", route("/stat", path));
  }

  /** A folder's entries. */
  public List<FileEntry> list(String path) {
    JsonNode reply = link.call("GET", route("/list", path), null);
    return List.of(Json.read(reply.path("entries"), FileEntry[].class));
  }

  /** Makes a folder and its parents. */
  public FileEntry mkdir(String path) {
    return entry("POST", route("/mkdir", path));
  }

  /** Renames a file or folder. */
  public FileEntry move(String path, String to) {
    return entry("POST", route("/move", path) + "&to=" + Link.escape(to));
  }

  /** Removes a file or folder. */
  public void remove(String path, boolean recursive) {
    link.call("DELETE", route("", path) + "&recursive=" + recursive, null);
  }

  private FileEntry entry(String method, String route) {
    return Json.read(link.call(method, route, null), FileEntry.class);
  }

  private static String route(String action, String path) {
    return "/files" + action + "?path=" + Link.escape(path);
  }
}
