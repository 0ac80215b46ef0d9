// Medplum's FHIR router and in-memory repository behind node:http. Prints its port when it is ready.
const core = require("@medplum/core");
const { readJson } = require("@medplum/definitions");
const { FhirRouter, MemoryRepository } = require("@medplum/fhir-router");

core.indexStructureDefinitionBundle(readJson("fhir/r4/profiles-types.json"));
core.indexStructureDefinitionBundle(readJson("fhir/r4/profiles-resources.json"));
core.indexSearchParameterBundle(readJson("fhir/r4/search-parameters.json"));
const router = new FhirRouter();
const repository = new MemoryRepository();

// The router has no /metadata of its own. This states what it does.
const statement = {
  resourceType: "CapabilityStatement",
  fhirVersion: "4.0.1",
  rest: [{
    mode: "server",
    resource: [
      "Binary", "Condition", "Device", "DiagnosticReport", "DocumentReference", "Encounter", "Observation",
      "Patient", "Provenance", "RiskAssessment", "ServiceRequest",
    ].map((type) => ({
      type,
      interaction: ["read", "create", "update", "delete", "search-type"].map((code) => ({ code })),
      conditionalCreate: true,
      conditionalUpdate: true,
      searchParam: ["_lastUpdated", ...Object.keys(core.getSearchParameters(type) ?? {})].map((name) => ({ name })),
    })),
  }],
};

async function answer(request) {
  const url = request.url.replace(/^\/fhir\/?/, "");
  if (url === "metadata") return [core.allOk, statement];
  const text = await require("node:stream/consumers").text(request);
  const { method, headers } = request;
  const body = text ? JSON.parse(text) : undefined;
  return router.handleRequest({ method, url, pathname: "", body, params: {}, query: {}, headers }, repository);
}

const server = require("node:http").createServer(async (request, response) => {
  const [outcome, resource] = await answer(request).catch((error) => [core.normalizeOperationOutcome(error)]);
  response.writeHead(core.getStatus(outcome), { "Content-Type": "application/fhir+json" });
  response.end(JSON.stringify(resource ?? outcome));
});
server.listen(0, "127.0.0.1", () => console.log(server.address().port));
