using System.ComponentModel;
using System.Text.Json.Schema;

namespace Hutch;

/// <summary>Between objects and JSON.</summary>
internal static class Json
{
    /// <summary>For the SDK's own types.</summary>
    private static readonly JsonSerializerOptions Api = new()
    {
        PropertyNamingPolicy = JsonNamingPolicy.SnakeCaseLower,
        DefaultIgnoreCondition = JsonIgnoreCondition.WhenWritingNull,
        MaxDepth = 512,
    };

    /// <summary>For the caller's types, whose members are in camel case.</summary>
    public static readonly JsonSerializerOptions Caller = new(JsonSerializerOptions.Web)
    {
        NumberHandling = JsonNumberHandling.Strict,
        Converters = { new JsonStringEnumConverter() },
    };

    private static readonly JsonSchemaExporterOptions Exporter = new()
    {
        TreatNullObliviousAsNonNullable = true,
        TransformSchemaNode = AddDescription,
    };

    /// <summary>A request's body: the options, and more fields.</summary>
    public static JsonObject Fields(object? options, params (string Name, object? Value)[] more)
    {
        var body = JsonSerializer.SerializeToNode(options, Api)?.AsObject() ?? [];
        foreach (var (name, value) in more)
        {
            body[name] = JsonSerializer.SerializeToNode(value, Api);
        }
        return body;
    }

    /// <summary>Null for text that is not JSON.</summary>
    public static JsonNode? Parse(ReadOnlySpan<byte> text)
    {
        try
        {
            return JsonNode.Parse(text, documentOptions: new() { MaxDepth = Api.MaxDepth });
        }
        catch (JsonException)
        {
            return null;
        }
    }

    public static T Read<T>(JsonNode? reply)
    {
        try
        {
            return reply.Deserialize<T>(Api) ?? throw new JsonException("it is empty");
        }
        catch (JsonException error)
        {
            throw new UnavailableException("the server's reply is not as expected", error);
        }
    }

    public static JsonObject SchemaOf<T>() =>
        Caller.GetJsonSchemaAsNode(typeof(T), Exporter) as JsonObject ?? [];

    private static JsonNode AddDescription(JsonSchemaExporterContext context, JsonNode schema)
    {
        var property = context.PropertyInfo;
        var parameter = property?.AssociatedParameter;
        var text = new[] { property?.AttributeProvider, parameter?.AttributeProvider }
            .SelectMany(source => source?.GetCustomAttributes(inherit: true) ?? [])
            .OfType<DescriptionAttribute>()
            .FirstOrDefault();
        if (text is not null && schema is JsonObject members)
        {
            members["description"] = text.Description;
        }
        return schema;
    }
}
