// oidc-provider as an EHR's authorization server. All of OAuth and OpenID Connect is the library's.
// Around it are the parts that SMART adds: the configuration, the launch's context and a Patient to read.
const { generateKeyPairSync } = require("node:crypto");
const { createServer } = require("node:http");
const { json, text } = require("node:stream/consumers");
const { Provider } = require("oidc-provider");

const { clients, users } = JSON.parse(process.argv[1]);
const launches = new Map();
const contexts = new Map();
const patients = new Map();

const server = createServer().listen(0, "127.0.0.1", () => {
  const issuer = `http://127.0.0.1:${server.address().port}`;
  const key = generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" });
  const provider = new Provider(issuer, {
    clients,
    jwks: { keys: [key] },
    cookies: { keys: ["test only"] },
    claims: { openid: ["sub", "fhirUser"], profile: ["groups"] },
    scopes: ["openid", "launch", "fhirUser", "patient/Patient.read"],
    extraParams: ["launch", "aud"],
    pkce: { required: () => true },
    // Otherwise a second launch in the same browser voids the code of the first.
    expiresWithSession: () => false,
    enabledJWA: { clientAuthSigningAlgValues: ["RS384", "ES384"] },
    // Its own pages load a font from another host.
    features: { devInteractions: { enabled: false } },
    renderError: (ctx, out) => void (ctx.body = out),
    findAccount: (ctx, sub) => ({ accountId: sub, claims: () => ({ sub, ...users[sub] }) }),
    async loadExistingGrant({ oidc }) {
      const grant = new provider.Grant({ accountId: oidc.session.accountId, clientId: oidc.client.clientId });
      grant.addOIDCScope(oidc.params.scope);
      await grant.save();
      if (oidc.params.aud === `${issuer}/fhir`) contexts.set(grant.jti, launches.get(oidc.params.launch));
      return grant;
    },
  });

  provider.use(async (ctx, next) => {
    if (ctx.path === "/chart") {
      ctx.type = "html";
      const frames = [ctx.query.frame].flat().map((url) => `<iframe src="${url}" width="900" height="1400"></iframe>`);
      ctx.body = `<!doctype html><h1>Test EHR</h1>${frames.join("")}`;
    } else if (ctx.path === "/launches") {
      const { context, patient } = await json(ctx.req);
      patients.set(patient.id, patient);
      launches.set((ctx.body = String(launches.size + 1)), context);
    } else if (ctx.path.startsWith("/interaction/") && ctx.method === "GET") {
      ctx.type = "html";
      ctx.body = '<form method="post"><label>User<input name="user"></label><button>Continue</button></form>';
    } else if (ctx.path.startsWith("/interaction/")) {
      const login = { accountId: new URLSearchParams(await text(ctx.req)).get("user") };
      ctx.status = 303;
      ctx.redirect(await provider.interactionResult(ctx.req, ctx.res, { login }));
    } else if (ctx.path === "/fhir/.well-known/smart-configuration") {
      ctx.body = { authorization_endpoint: `${issuer}/auth`, token_endpoint: `${issuer}/token` };
    } else if (ctx.path.startsWith("/fhir/Patient/")) {
      const token = await provider.AccessToken.find(ctx.get("Authorization").replace("Bearer ", ""));
      const id = ctx.path.split("/").pop();
      if (contexts.get(token?.grantId)?.patient === id) ctx.body = patients.get(id);
      else ctx.status = 403;
    } else {
      await next();
      if (ctx.path === "/token" && ctx.status === 200)
        Object.assign(ctx.body, contexts.get(ctx.oidc.entities.AuthorizationCode.grantId));
    }
  });
  server.on("request", provider.callback());
  console.log(server.address().port);
});
console.info = console.warn = () => {};
