package dev.hutch;

import java.util.function.Consumer;

/** A program in the background. */
public final class SandboxProcess {
  private final Link link;
  private final int pid;
  private final Consumer<Output> onOutput;

  SandboxProcess(Link sandbox, int pid, Consumer<Output> onOutput) {
    link = sandbox.child("processes", Integer.toString(pid));
    this.pid = pid;
    this.onOutput = onOutput;
  }

  /** Its id inside the sandbox. */
  public int pid() {
    return pid;
  }

  /** Waits for its end, and streams its output to the listener that it was started with. */
  public ExecResult waitFor() {
    var listener = new ExecOptions().onOutput(onOutput).listener();
    return Json.read(link.call("GET", "/output", null, listener), ExecResult.class);
  }

  /** Sends input to one that was started with {@link ExecOptions#keepStdin}. */
  public void write(byte[] data, boolean close) {
    link.call("POST", "/stdin?close=" + close, data);
  }

  /** Sends a signal, such as {@code SIGTERM}. */
  public void signal(String name) {
    link.call("POST", "/signal", Json.object().put("signal", name));
  }
}
