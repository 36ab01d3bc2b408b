import assert from "node:assert/strict";
import { REMOTE_NAME } from "../../clients/web/test/browser.js";
import { startIssuer } from "./issuer.mjs";
import { scene } from "./stage.mjs";
import { fill, press, rulesOf, see, signIn, tokenOf } from "./steps.mjs";

const rules = rulesOf({ clerk: [{ allow: ["consume"], topics: ["orders"] }] });

scene("a token signs in, gets what it is granted, and is forgotten", { rules, token: tokenOf("ops"), refusals: [401, 403] }, async ({ page, client, open }) => {
  await fill(client, "orders", [{ value: "2 coffees" }]);
  await open("/topics/orders");
  await signIn(page, "wrong-0123456789abcdef");
  await page.getByRole("alert").waitFor();
  await signIn(page, tokenOf("clerk"));
  await see(page, "token:clerk");
  await see(page, "2 coffees");
  await page.reload();
  await see(page, "2 coffees");
  assert.ok(!page.url().includes(tokenOf("clerk")));

  await open("/topics/payments");
  await page.getByRole("alert").getByText("Not allowed").waitFor();

  await press(page, "Sign out");
  await page.getByLabel("Token").waitFor();
  assert.deepEqual(await page.evaluate(() => [sessionStorage.length, localStorage.length, document.cookie]), [0, 0, ""]);
});

scene("off loopback and with no TLS, a token is sent only if the user allows it", { rules, token: tokenOf("ops"), refusals: [401] }, async ({ page, url, client }) => {
  await fill(client, "orders", [{ value: "2 coffees" }]);
  let tokensSent = 0;
  page.on("request", (request) => request.headers().authorization && tokensSent++);
  await page.goto(`${url.replace("127.0.0.1", REMOTE_NAME)}/#/topics/orders`);
  await signIn(page, `${tokenOf("clerk")}\u200b`);
  await page.getByRole("alert").getByText("would travel in the clear").waitFor();
  assert.equal(tokensSent, 0);

  await page.getByRole("checkbox").check();
  await press(page.locator("form"), "Sign in");
  await see(page, "2 coffees");
  await page.reload();
  await see(page, "2 coffees");
});

const monitorOfGroups = [{ allow: ["monitor"], groups: ["billing*"] }];
const limited = { rules: rulesOf({ clerk: [{ allow: ["consume"], topics: ["orders"] }], auditor: monitorOfGroups }), token: tokenOf("ops"), refusals: [401, 403] };

scene("a limited token lands on a page that it can see, and is told why a control is locked", limited, async ({ page, client, open, setRules }) => {
  await fill(client, "orders", [{ value: "2 coffees" }]);
  await open("/");
  await signIn(page, tokenOf("auditor"));
  await page.getByRole("heading", { name: "Groups" }).waitFor();
  await press(page, "Sign out");
  await signIn(page, tokenOf("clerk"));
  await page.getByRole("heading", { name: "Topics" }).waitFor();

  await page.getByRole("link", { name: "Overview" }).press("Enter");
  await see(page, "This needs a grant on the cluster, which token:clerk does not have.");
  await page.getByRole("button", { name: "New topic" }).press("Enter");
  await see(page, "This needs the admin grant on a topic, which token:clerk does not have.");
  assert.equal(await page.getByRole("dialog").count(), 0);

  await page.getByRole("link", { name: "orders" }).click();
  await page.getByRole("cell", { name: "2 coffees" }).click();
  await page.getByRole("dialog").getByText("2 coffees").waitFor();
  setRules(rulesOf({ clerk: monitorOfGroups }));
  await page.getByRole("alert").getByText("Not allowed").first().waitFor(); // The topic and its list of records may each say so.
  await page.waitForFunction(() => !document.body.textContent.includes("2 coffees"));

  setRules(limited.rules);
  await see(page, "2 coffees");
});

let issuer;
async function rulesWithIssuer(t) {
  issuer = await startIssuer(t);
  const { tokens, grants } = rulesOf({});
  const clerks = { to: ["login:*"], claims: { roles: "clerk" }, allow: ["produce", "consume"], topics: ["orders"] };
  return { tokens, issuers: [{ name: "login", issuer: issuer.url, audience: "arus" }], grants: [...grants, clerks] };
}

scene("over TLS, a JWT of an OpenID Connect issuer signs in until it expires", { tls: true, rules: rulesWithIssuer, refusals: [401, 403] }, async ({ page, open, run }) => {
  const token = tokenOf("ops");
  run(["topic", "create", "orders"], { token });
  run(["produce", "orders"], { token, input: "2 coffees\n" });
  await open("/topics/orders");
  await signIn(page, issuer.jwt({ sub: "guest" }, 600));
  await page.getByRole("alert").getByText("Not allowed").waitFor();
  await signIn(page, issuer.jwt({ sub: "till-7", roles: ["clerk"] }, 600));
  await see(page, "login:till-7");
  await see(page, "2 coffees");

  // The page's calls go on with a token of the same user that has since expired.
  const expired = issuer.jwt({ sub: "till-7", roles: ["clerk"] }, -600);
  await page.route("**/arus.v1.*/*", (route) => route.continue({ headers: { ...route.request().headers(), authorization: `Bearer ${expired}` } }));
  await see(page, "The token has expired. Sign in with a fresh one.");
  assert.equal(await page.getByText("2 coffees").count(), 0);
  await page.unrouteAll({ behavior: "wait" });
  await signIn(page, issuer.jwt({ sub: "till-7", roles: ["clerk"] }, 600));
  await see(page, "2 coffees");
});
