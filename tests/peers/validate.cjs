// Reads a JSON list of resources and prints [index, validator, problem] for each error.
const { indexStructureDefinitionBundle, validateResource } = require("@medplum/core");
const { readJson } = require("@medplum/definitions");
const { Fhir } = require("fhir");

indexStructureDefinitionBundle(readJson("fhir/r4/profiles-types.json"));
indexStructureDefinitionBundle(readJson("fhir/r4/profiles-resources.json"));
const fhir = new Fhir();

const problems = [];
JSON.parse(require("node:fs").readFileSync(0, "utf8")).forEach((resource, index) => {
  try {
    validateResource(resource);
  } catch (error) {
    problems.push([index, "medplum", error.message]);
  }
  for (const message of fhir.validate(resource, { errorOnUnexpected: true }).messages) {
    if (["error", "fatal"].includes(message.severity)) {
      problems.push([index, "fhir.js", `${message.location}: ${message.message}`]);
    }
  }
});
console.log(JSON.stringify(problems));
