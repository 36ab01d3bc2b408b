package auth

import (
	"reflect"
	"testing"

	"github.com/go-jose/go-jose/v4/json"
)

func TestWhichClaimsMeetAGrant(t *testing.T) {
	kubernetes := claims{"kubernetes.io": claims{"namespace": "shop", "serviceaccount": claims{"name": "billing"}}}
	for _, c := range []struct {
		grant string
		token claims
		meets bool
	}{
		{`scope: orders.read`, claims{"scope": "openid orders.read  profile"}, true},
		{`scp: orders.read`, claims{"scp": "orders.read openid"}, true},
		{`scp: orders.read`, claims{"scp": []any{"openid", "orders.read"}}, true},
		{`scope: orders`, claims{"scope": "openid orders.read"}, false},
		{`scope: read write`, claims{"scope": "write openid read"}, true},
		{`scope: read write`, claims{"scope": "read"}, false},
		{`scope: ""`, claims{"scope": "read"}, false},
		{`scope: ""`, claims{}, false},
		{`scope: admin`, claims{"scope": "read\u00a0admin"}, false},
		{`name: admin`, claims{"name": "not an admin"}, false},

		{`tenant: 42`, claims{"tenant": 42}, true},
		{`tenant: "42"`, claims{"tenant": 42}, true},
		{`tenant: 42`, claims{"tenant": "42"}, true},
		{`tenant: 42`, claims{"tenant": json.Number("42.0")}, true},
		{`tenant: 42`, claims{"tenant": 420}, false},
		{`tenant: 42`, claims{"tenant": []any{7, 42}}, true},
		{`tenant: 9007199254740993`, claims{"tenant": int64(9007199254740993)}, true},
		{`tenant: 9007199254740992`, claims{"tenant": int64(9007199254740993)}, false},

		{`verified: yes`, claims{"verified": true}, true},
		{`verified: True`, claims{"verified": true}, true},
		{`verified: true`, claims{"verified": "true"}, true},
		{`verified: true`, claims{"verified": []any{true}}, true},
		{`verified: no`, claims{"verified": false}, true},
		{`verified: no`, claims{}, false},
		{`verified: maybe`, claims{"verified": false}, false},
		{`verified: yes`, claims{"verified": false}, false},
		{`country: no`, claims{"country": "no"}, true},

		{`kubernetes.io.namespace: shop`, kubernetes, true},
		{`kubernetes.io.serviceaccount.name: billing`, kubernetes, true},
		{`kubernetes.io.serviceaccount.name: shop`, kubernetes, false},
		{`kubernetes.io: shop`, kubernetes, false},
		{`"https://shop.example/app.plan": gold`, claims{"https://shop.example/app": claims{"plan": "gold"}}, true},
		{`access.shop.example.roles: clerk`, claims{"access": claims{"shop.example": claims{"roles": []any{"clerk"}}}}, true},
		{`a.b: inner`, claims{"a.b": "whole", "a": claims{"b": "inner"}}, false},
	} {
		a := must(open(t, hmacIssuer+grantWith("topics: [t], claims: {"+c.grant+"}")))
		caller := must(withHeader(a, "Bearer "+signHMAC(c.token)))
		if meets := caller.OnTopic(Consume, "t") == nil; meets != c.meets {
			t.Errorf("{%s} and the claims %v: got %v, want %v", c.grant, c.token, meets, c.meets)
		}
	}
}

func TestANumberOrADottedNameCanNameAPrincipalAndFillAKey(t *testing.T) {
	a := must(open(t, "issuers: [{issuer: login, audience: arus, secret-file: secret, principal-claim: user}]\n"+
		grantWith(`topics: [t], key: "{kubernetes.io.namespace}/{user}"`)))
	token := signHMAC(claims{"user": int64(9007199254740993), "kubernetes.io": claims{"namespace": "shop"}})
	expect(t, a, token, "jwt:9007199254740993")

	fixed := must(open(t, grantWith(`topics: [t], key: "shop/9007199254740993"`)))
	want := must(must(withHeader(fixed, "")).Reads("t"))
	if got, err := must(withHeader(a, "Bearer "+token)).Reads("t"); !reflect.DeepEqual(got, want) {
		t.Errorf("got the filter %v and %v, want %v", got, err, want)
	}
}
