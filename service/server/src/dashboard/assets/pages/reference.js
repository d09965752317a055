// The API's reference, drawn from /openapi.json. A schema is drawn when it is opened.

import { get } from "../api.js";
import { card, h, heading, note, pill } from "../dom.js";

const TONES = { get: "good", delete: "bad" };

/** The descriptions are Markdown, of which they use only code spans. */
const prose = (text = "") => text.split("`").map((part, n) => (n % 2 ? h("code", part) : part));

function folded(summary, body) {
  const toggle = ({ target }) => target.children.length === 1 && target.append(h("div.inside", body()));
  return h("details", { toggle }, h("summary", summary));
}

function typeName(schema) {
  if (schema.$ref) return schema.$ref.split("/").at(-1);
  if (schema.enum) return schema.enum.map((value) => JSON.stringify(value)).join(" | ");
  if (schema.oneOf) return [...new Set(schema.oneOf.map(typeName))].join(" | ");
  if (schema.allOf) return "object";
  if (schema.items) return `list of ${typeName(schema.items)}`;
  if (schema.additionalProperties) return `map of ${typeName(schema.additionalProperties)}`;
  return (
    [schema.type ?? "any"].flat().join(" | ") +
    (schema.type === "string" && schema.format ? ` (${schema.format})` : "")
  );
}

class Reference {
  constructor(api) {
    this.schemas = api.components.schemas;
  }

  /** The schemas that one is made of. */
  parts(schema) {
    if (schema.$ref) return [this.schemas[typeName(schema)]];
    const parts = schema.allOf ?? schema.oneOf ?? [schema.items || schema.additionalProperties];
    return parts.filter((part) => part && part.type !== "null");
  }

  inside(schema) {
    const fields = Object.entries(schema.properties ?? {}).map(([name, field]) =>
      this.field(name, field, schema.required?.includes(name)),
    );
    if (fields.length) return fields;
    const parts = this.parts(schema);
    if (schema.oneOf && parts.length > 1) return parts.map((part) => this.field("one of", part));
    return parts.length ? parts.map((part) => this.inside(part)) : h("div.field.type", typeName(schema));
  }

  field(name, schema, required, about = schema.description) {
    const parts = this.parts(schema);
    const line = [
      h("code", name),
      h("span.type", typeName(schema)),
      required && h("small", "required"),
      h("span.note", prose(about ?? parts.find((part) => part.description)?.description)),
    ];
    const opens = (each) => each.properties || (each !== schema && each.enum) || this.parts(each).some(opens);
    return opens(schema) ? folded(line, () => this.inside(schema)) : h("div.field", line);
  }

  body(name, { content = {}, description }) {
    const [{ schema } = {}] = Object.values(content);
    if (schema) return this.field(name, schema, false, description || undefined);
    return h("div.field", h("code", name), h("span.note", prose(description)));
  }

  operation(method, path, { summary, description, parameters = [], requestBody, responses }) {
    const line = [
      pill(method.toUpperCase(), TONES[method] ?? "warn"),
      h("code", path),
      h("span.note", prose(summary)),
    ];
    return folded(line, () => [
      description && h("p", prose(description)),
      parameters.length > 0 && h("h3", "Parameters"),
      parameters.map((each) => this.field(each.name, each.schema, each.required, each.description)),
      requestBody && [h("h3", "Request"), this.body("body", requestBody)],
      h("h3", "Responses"),
      Object.entries(responses).map(([status, response]) => this.body(status, response)),
    ]);
  }
}

export default async function referencePage() {
  const api = await get(["openapi.json"]);
  const reference = new Reference(api);
  const resource = ([path]) => (path.startsWith("/v1/") ? path.split("/")[2] : "service");
  const calls = ([path, methods]) =>
    Object.entries(methods).map(([method, call]) => reference.operation(method, path, call));
  const groups = [...Map.groupBy(Object.entries(api.paths), resource)];
  return [
    heading("API", pill(api.info.version), h("a", { href: "../openapi.json" }, "openapi.json")),
    note(prose("Calls under `/v1` need a token in `X-Auth-Token`.")),
    card(
      null,
      h(
        "div.calls",
        groups.map(([name, paths]) => [h("h2", name), h("div", paths.map(calls))]),
      ),
    ),
  ];
}
