package dev.hutch;

import com.fasterxml.jackson.databind.JsonNode;

/** Something that a plan may call. */
public sealed interface Feature permits CodeInterpreter, SynthesizedFunction, InvokeFunction {
  /** As the API takes it. */
  JsonNode toJson();
}
