// oidc-provider on a free loopback port, which it prints. Whoever signs in is alice of acme,
// unless the cookie `user` names another.
// The client `gateway` may exchange tokens and have its own. Those for an upstream last three seconds.
import { once } from "node:events";
import { createServer } from "node:http";
import { exportJWK, generateKeyPair, jwtVerify } from "jose";
import Provider, { errors } from "oidc-provider";

const server = createServer().listen(0, "127.0.0.1");
await once(server, "listening");
const issuer = `http://127.0.0.1:${server.address().port}`;
const { privateKey, publicKey } = await generateKeyPair("RS256", { extractable: true });
const scope = "mcp";
const exchange = "urn:ietf:params:oauth:grant-type:token-exchange";
const withoutBrowser = "urn:example:sign-in";
const client = (client_id, grant_types) => ({ client_id, client_secret: "open sesame: 100%", grant_types, response_types: [] });
// A native client's redirect may have any loopback port.
const inBrowser = (id, path) => ({
  ...client(id, ["authorization_code", "refresh_token"]),
  application_type: "native",
  response_types: ["code"],
  redirect_uris: [`http://127.0.0.1${path}`],
});
const lifetime = (_, token) => (token.resourceServer?.audience.startsWith("https://upstream.") ? 3 : 3600);
const describe = (audience) => ({ audience, scope, accessTokenFormat: "jwt" });

const provider = new Provider(issuer, {
  jwks: { keys: [await exportJWK(privateKey)] },
  cookies: { keys: ["only-for-tests"] },
  scopes: ["openid", "offline_access", scope],
  clients: [
    client("gateway", ["client_credentials", exchange]),
    { ...client("tests", [withoutBrowser]), token_endpoint_auth_method: "client_secret_post" },
    inBrowser("console", "/console/callback"),
    inBrowser("notes", "/console/connections/notes/callback"),
  ],
  claims: { openid: ["sub", "org", "name"] },
  rotateRefreshToken: true,
  ttl: { AccessToken: lifetime, ClientCredentials: lifetime },
  findAccount: (_, accountId) => ({ accountId, claims: () => ({ sub: accountId, org: "acme", name: accountId === "dana" ? "Dana Example" : undefined }) }),
  // Only access tokens have `uid`.
  extraTokenClaims: (_, token) => ({ org: "acme", uid: token.accountId }),
  features: {
    devInteractions: { enabled: false },
    clientCredentials: { enabled: true },
    registration: { enabled: true },
    resourceIndicators: {
      enabled: true,
      getResourceServerInfo: (_, audience) => describe(audience),
    },
  },
});

async function grant(context, accountId) {
  const { client, params } = context.oidc;
  const resourceServer = new provider.ResourceServer(params.resource, describe(params.resource));
  const token = new provider.AccessToken({ accountId, client, scope, resourceServer });
  context.body = { access_token: await token.save(), expires_in: token.expiration, token_type: "Bearer" };
}

provider.registerGrantType(withoutBrowser, (context) => grant(context, context.oidc.params.user), ["user", "resource"]);
provider.registerGrantType(
  exchange,
  async (context) => {
    const { payload } = await jwtVerify(context.oidc.params.subject_token, publicKey, { issuer });
    if (payload.sub === "suspended") throw new errors.InvalidGrant("this user is suspended");
    await grant(context, payload.sub);
    context.body.issued_token_type = context.oidc.params.requested_token_type;
  },
  ["subject_token", "subject_token_type", "requested_token_type", "resource"],
);

async function signIn(request, response) {
  const { params } = await provider.interactionDetails(request, response);
  const accountId = decodeURIComponent(/(?:^|; )user=([^;]*)/.exec(request.headers.cookie)?.[1] ?? "alice");
  const consent = new provider.Grant({ accountId, clientId: params.client_id });
  consent.addOIDCScope(params.scope);
  if (params.resource) consent.addResourceScope(params.resource, scope);
  const result = { login: { accountId }, consent: { grantId: await consent.save() } };
  await provider.interactionFinished(request, response, result);
}

const serve = provider.callback();
server.on("request", (request, response) => (request.url.startsWith("/interaction/") ? signIn : serve)(request, response));
console.log(`issuer ${issuer}`);
