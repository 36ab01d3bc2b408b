// A local OpenID Connect issuer, whose key the broker finds by discovery.
import { generateKeyPairSync, sign } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";

/** Runs an issuer until the test ends. */
export async function startIssuer(t) {
  const { publicKey, privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
  const server = createServer((request, response) => {
    const document = {
      "/.well-known/openid-configuration": { issuer: url, jwks_uri: `${url}/keys` },
      "/keys": { keys: [{ ...publicKey.export({ format: "jwk" }), kid: "first", alg: "RS256", use: "sig" }] },
    }[request.url];
    response.writeHead(document ? 200 : 404, { "content-type": "application/json" }).end(JSON.stringify(document));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close());
  const url = `http://127.0.0.1:${server.address().port}`;

  /** A JWT with these claims, which expires that many seconds from now. */
  const jwt = (claims, seconds) => {
    const parts = [{ alg: "RS256", kid: "first" }, { iss: url, aud: "arus", exp: Math.floor(Date.now() / 1000) + seconds, ...claims }];
    const signed = parts.map((part) => Buffer.from(JSON.stringify(part)).toString("base64url")).join(".");
    return `${signed}.${sign("sha256", Buffer.from(signed), privateKey).toString("base64url")}`;
  };
  return { url, jwt };
}
