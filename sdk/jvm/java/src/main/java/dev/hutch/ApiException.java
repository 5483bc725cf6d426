package dev.hutch;

import com.fasterxml.jackson.databind.JsonNode;

/** The server refused the request. */
public class ApiException extends HutchException {
  private static final long serialVersionUID = 1;

  private final int status;
  private final String code;

  ApiException(int status, String code, String message) {
    super(message, null);
    this.status = status;
    this.code = code;
  }

  /** The HTTP status. */
  public int getStatus() {
    return status;
  }

  /** The API's name for the cause, such as {@code not_found}. */
  public String getCode() {
    return code;
  }

  /** A refusal that ends a stream has no status of its own, and passes 200. */
  static HutchException of(int status, JsonNode reply) {
    String code = reply.at("/error/code").textValue();
    String message = reply.at("/error/message").textValue();
    if (code == null || message == null) {
      return new UnavailableException(
          "the server gave no answer that Hutch would (HTTP " + status + ")", null);
    }
    return switch (status) {
      case 200 -> of(code.equals("busy") || code.equals("unavailable") ? 503 : 409, reply);
      case 400, 413 -> new InvalidRequestException(status, code, message);
      case 401, 403 -> new DeniedException(status, code, message);
      case 404 -> new NotFoundException(status, code, message);
      case 409, 410 -> new ConflictException(status, code, message);
      case 429, 503 -> new BusyException(status, code, message);
      default -> new ApiException(status, code, message);
    };
  }
}
