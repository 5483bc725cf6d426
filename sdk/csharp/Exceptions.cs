namespace Hutch;

/// <summary>What the SDK throws. A cancelled call throws OperationCanceledException.</summary>
public class HutchException(string message, Exception? cause = null) : Exception(message, cause);

/// <summary>The server could not be reached or started, or its reply was garbled.</summary>
public class UnavailableException(string message, Exception? cause = null)
    : HutchException(message, cause);

/// <summary>No server is up, and there is no <c>hutch</c> to start one with.</summary>
public sealed class NotInstalledException(string message, Exception? cause = null)
    : UnavailableException(message, cause);

/// <summary>The server refused the request.</summary>
public class ApiException(int status, string code, string message) : HutchException(message)
{
    public int Status { get; } = status;

    public string Code { get; } = code;

    /// <summary>A refusal that ends a stream has no status of its own, and passes 200.</summary>
    internal static HutchException Of(int status, JsonNode? reply)
    {
        var error = (reply as JsonObject)?["error"] as JsonObject;
        if (error?["code"]?.ToString() is not { } code
            || error["message"]?.ToString() is not { } message)
        {
            return new UnavailableException(
                $"the server gave no answer that Hutch would (HTTP {status})");
        }
        return status switch
        {
            200 => Of(code is "busy" or "unavailable" ? 503 : 409, reply),
            400 or 413 => new InvalidRequestException(status, code, message),
            401 or 403 => new DeniedException(status, code, message),
            404 => new NotFoundException(status, code, message),
            409 or 410 => new ConflictException(status, code, message),
            429 or 503 => new BusyException(status, code, message),
            _ => new ApiException(status, code, message),
        };
    }
}

/// <summary>The message names the field and the fix.</summary>
public sealed class InvalidRequestException(int status, string code, string message)
    : ApiException(status, code, message);

/// <summary>The key is wrong, or the action is not allowed.</summary>
public sealed class DeniedException(int status, string code, string message)
    : ApiException(status, code, message);

/// <summary>There is no such sandbox, file or other thing.</summary>
public sealed class NotFoundException(int status, string code, string message)
    : ApiException(status, code, message);

/// <summary>The thing exists already, or is in the wrong state.</summary>
public sealed class ConflictException(int status, string code, string message)
    : ApiException(status, code, message);

/// <summary>The request may succeed later.</summary>
public sealed class BusyException(int status, string code, string message)
    : ApiException(status, code, message);

/// <summary>Thrown by <see cref="Outcome.Check"/> for something that did not succeed.</summary>
public sealed class ExecutionException(Outcome outcome)
    : HutchException(outcome.Error?.ToString() ?? outcome.Status)
{
    public Outcome Outcome { get; } = outcome;
}

/// <summary>A plan ended without an answer. What an invoke function threw is inside.</summary>
public sealed class PlanException(Plan plan, Exception? cause)
    : HutchException(plan.Error?.ToString() ?? plan.Status, cause)
{
    public Plan Plan { get; } = plan;
}
