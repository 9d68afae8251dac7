// What the service can do, as its OpenAPI document says.

export class Catalog {
  constructor(openapi) {
    this.schemas = openapi.components.schemas;
    this.analyses = new Map();
    for (const [path, { post }] of Object.entries(openapi.paths)) {
      if (!post?.tags?.includes("analyses")) continue;
      const { schema, example } = post.requestBody.content["application/json"];
      const result = this.resolve(post.responses[200].content["application/json"].schema);
      const fields = this.fields(schema);
      const name = path.split("/").at(-1);
      this.analyses.set(name, {
        name,
        path: path.slice(1),
        purpose: prose(post.summary),
        example,
        fields,
        takesData: fields.some((field) => field.name === "data"),
        tables: this.resolve(result.properties.tables).properties,
      });
    }
  }

  resolve(schema) {
    return schema.$ref ? this.schemas[schema.$ref.split("/").at(-1)] : schema;
  }

  /** Each property of an object, with the forms other than null that its value may take. */
  fields(schema) {
    const { properties, required = [] } = this.resolve(schema);
    return Object.entries(properties).map(([name, property]) => {
      const forms = (property.anyOf ?? [property])
        .map((form) => this.resolve(form))
        .filter((form) => form.type !== "null");
      const description = prose(property.description ?? forms[0].description);
      return {
        name,
        forms,
        description,
        preset: property.default,
        required: required.includes(name),
      };
    });
  }

  /** What a table holds, and what each of its columns means. */
  glossary(analysis, table) {
    const row = this.resolve(this.analyses.get(analysis).tables[table].items);
    return {
      description: prose(row.description),
      meaning: (column) => prose(row.properties[column].description),
    };
  }
}

const prose = (markdown = "") => markdown.split("\n\n")[0].replaceAll("`", "");
