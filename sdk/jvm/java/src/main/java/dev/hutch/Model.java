package dev.hutch;

/** An OpenAI-compatible model. With a null URL, it is another model at the server's URL. */
public record Model(String name, String url, String key) {
  /** Leaves out the key. */
  @Override
  public String toString() {
    return "Model[name=" + name + ", url=" + url + "]";
  }
}
