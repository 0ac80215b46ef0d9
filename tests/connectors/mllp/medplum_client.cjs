// Sends the JSON list of messages on standard input over one connection, and prints MSA-1 and MSA-2 of each ACK.
const { Hl7Message } = require("@medplum/core");
const { Hl7Client } = require("@medplum/hl7");

(async () => {
  const client = new Hl7Client({ host: "127.0.0.1", port: Number(process.argv[1]), keepAlive: true });
  for (const text of JSON.parse(require("node:fs").readFileSync(0, "utf8"))) {
    const msa = (await client.sendAndWait(Hl7Message.parse(text))).getSegment("MSA");
    console.log(msa.getField(1).toString(), msa.getField(2).toString());
  }
  await client.close();
})();
