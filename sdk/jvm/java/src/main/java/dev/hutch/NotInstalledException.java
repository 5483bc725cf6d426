package dev.hutch;

/** No server is up, and there is no {@code hutch} to start one with. */
public final class NotInstalledException extends UnavailableException {
  private static final long serialVersionUID = 1;

  NotInstalledException() {
    super(
        "no Hutch server is up, and `hutch` is not installed. Run `make` in a checkout of Hutch, "
            + "then add its build folder to PATH or set HUTCH_BINARY to build/hutch; "
            + "or set HUTCH_URL to a server",
        null);
  }
}
