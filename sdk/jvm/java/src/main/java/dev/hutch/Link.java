package dev.hutch;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.BufferedReader;
import java.io.EOFException;
import java.io.IOException;
import java.io.InputStream;
import java.io.InputStreamReader;
import java.net.URLEncoder;
import java.util.function.BiConsumer;

/** A path on the server, and the ways to call it. A body is null, bytes or a JsonNode. */
record Link(Server server, String path) {
  private interface Reader<T> {
    T read(InputStream body) throws IOException;
  }

  /** A name or id must not lead to another route. */
  Link child(String collection, String name) {
    if (!name.matches("(?!\\.\\.?$)[\\w.-]+")) {
      String advice = "' cannot be a name or id; use letters, digits, '.', '_' and '-'";
      throw new InvalidRequestException(400, "invalid_request", "'" + name + advice);
    }
    return new Link(server, path + "/" + collection + "/" + name);
  }

  static String escape(String text) {
    return URLEncoder.encode(text, UTF_8).replace("+", "%20");
  }

  byte[] download(String rest) {
    return send(server.find(), "GET", path + rest, null, "*/*", InputStream::readAllBytes);
  }

  JsonNode call(String method, String rest, Object body) {
    return call(method, rest, body, null);
  }

  /** With a listener, the reply is the last of a stream of events. */
  JsonNode call(String method, String rest, Object body, BiConsumer<String, JsonNode> listener) {
    return call(server.find(), method, path + rest, body, listener);
  }

  static JsonNode call(
      Address address,
      String method,
      String path,
      Object body,
      BiConsumer<String, JsonNode> listener) {
    return listener == null
        ? send(address, method, path, body, "application/json", in -> Json.parse(in.readAllBytes()))
        : send(address, method, path, body, "text/event-stream", in -> follow(in, listener));
  }

  private static <T> T send(
      Address address, String method, String path, Object body, String accept, Reader<T> reader) {
    String type = body instanceof byte[] ? "application/octet-stream" : "application/json";
    String headers = "Accept: " + accept + "\r\nContent-Type: " + type + "\r\n";
    try (Exchange exchange = new Exchange(address)) {
      int status = exchange.send(method, path, headers, encode(body));
      if (status >= 300) {
        throw refusal(status, exchange.body().readAllBytes());
      }
      return reader.read(exchange.body());
    } catch (IOException e) {
      if (Thread.currentThread().isInterrupted()) {
        throw new HutchException("the call was interrupted", e);
      }
      throw new UnavailableException("cannot talk to the server at " + address + ": " + e, e);
    }
  }

  private static byte[] encode(Object body) throws IOException {
    if (body instanceof byte[] bytes) {
      return bytes;
    }
    return body == null ? new byte[0] : Json.API.writeValueAsBytes(body);
  }

  private static HutchException refusal(int status, byte[] body) {
    try {
      return ApiException.of(status, Json.parse(body));
    } catch (UnavailableException e) {
      return ApiException.of(status, Json.object());
    }
  }

  private static JsonNode follow(InputStream body, BiConsumer<String, JsonNode> listener)
      throws IOException {
    BufferedReader lines = new BufferedReader(new InputStreamReader(body, UTF_8));
    String name = "";
    for (String line = lines.readLine(); line != null; line = lines.readLine()) {
      String value = line.substring(line.indexOf(':') + 1);
      if (line.startsWith("event:")) {
        name = value.strip();
      } else if (line.startsWith("data:")) {
        JsonNode data = Json.parse(value.getBytes(UTF_8));
        if (name.equals("result")) {
          return data;
        } else if (name.equals("error")) {
          throw ApiException.of(200, data);
        }
        listener.accept(name, data);
      }
    }
    throw new EOFException("the stream ended before its result");
  }
}
