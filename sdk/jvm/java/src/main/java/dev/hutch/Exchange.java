package dev.hutch;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedInputStream;
import java.io.Closeable;
import java.io.EOFException;
import java.io.IOException;
import java.io.InputStream;
import java.util.Locale;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** One HTTP/1.1 request and its reply. The platform's client cannot use a Unix socket. */
final class Exchange implements Closeable {
  private static final Pattern STATUS_LINE = Pattern.compile("HTTP/1\\.[01] ([2-5]\\d\\d)( .*)?");
  private static final int MAX_HEADERS = 100;
  private static final int MAX_LINE = 16 * 1024;

  private final Address address;
  private final Address.Connection connection;
  private final InputStream input;
  private boolean chunked;

  /** Of the body or chunk; negative if the body ends with the connection. */
  private long left = -1;

  Exchange(Address address) throws IOException {
    this.address = address;
    connection = address.connect();
    input = new BufferedInputStream(connection.input(), 64 * 1024);
  }

  /** Returns the reply's status once its head has come. */
  int send(String method, String path, String headers, byte[] body) throws IOException {
    String head =
        (method + " " + address.url().getRawPath() + path + " HTTP/1.1\r\n")
            + ("Host: " + address.url().getRawAuthority() + "\r\n")
            + (address.key() == null ? "" : "Authorization: Bearer " + address.key() + "\r\n")
            + (headers + "Connection: close\r\nContent-Length: " + body.length + "\r\n\r\n");
    try {
      connection.output().write(head.getBytes(UTF_8));
      connection.output().write(body);
    } catch (IOException expected) {
      // A server that refuses a body stops reading it, and its reply says why.
    }
    return readHead();
  }

  InputStream body() {
    return new InputStream() {
      @Override
      public int read() throws IOException {
        byte[] one = new byte[1];
        return readBody(one, 0, 1) < 0 ? -1 : one[0] & 0xff;
      }

      @Override
      public int read(byte[] into, int offset, int size) throws IOException {
        return size == 0 ? 0 : readBody(into, offset, size);
      }
    };
  }

  /** Before the reply's end, this cancels the request. */
  @Override
  public void close() throws IOException {
    connection.channel().close();
  }

  private int readHead() throws IOException {
    Matcher status = STATUS_LINE.matcher(readLine());
    if (!status.matches()) {
      throw new IOException("it does not speak HTTP");
    }
    for (int count = 0; count < MAX_HEADERS; count++) {
      String[] header = readLine().toLowerCase(Locale.ROOT).split(":", 2);
      if (header.length < 2) {
        left = chunked || status.group(1).equals("204") ? 0 : left;
        return Integer.parseInt(status.group(1));
      } else if (header[0].equals("transfer-encoding")) {
        chunked = true;
      } else if (header[0].equals("content-length")) {
        left = parseSize(header[1], 10);
      }
    }
    throw new IOException("it sends too many headers");
  }

  private int readBody(byte[] into, int offset, int size) throws IOException {
    if (chunked && left == 0) {
      String line = readLine();
      left = parseSize((line.isEmpty() ? readLine() : line).split(";", 2)[0], 16);
      chunked = left > 0;
    }
    if (left <= 0) {
      return left == 0 ? -1 : input.read(into, offset, size);
    }
    int count = input.read(into, offset, (int) Math.min(size, left));
    if (count < 0) {
      throw new EOFException("the connection closed");
    }
    left -= count;
    return count;
  }

  private String readLine() throws IOException {
    StringBuilder line = new StringBuilder();
    for (int next = input.read(); next != '\n'; next = input.read()) {
      if (next < 0) {
        throw new EOFException("the connection closed");
      } else if (line.length() == MAX_LINE) {
        throw new IOException("it sends too long a line");
      }
      line.append((char) next);
    }
    return line.toString().strip();
  }

  private static long parseSize(String text, int radix) throws IOException {
    try {
      return Long.parseUnsignedLong(text.strip(), radix);
    } catch (NumberFormatException e) {
      throw new IOException("it sends a bad length", e);
    }
  }
}
