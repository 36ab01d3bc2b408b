package testbroker

import (
	"testing"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/server"
)

// admin returns a client of one address, which is closed with the test.
func admin(t *testing.T, addr string) *arus.Admin {
	client, err := arus.NewClient(arus.Config{Servers: []string{addr}, ServersOnly: true})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { client.Close() })
	return client.Admin()
}

// keepsItsTopic checks that a restart keeps the data and the address.
func keepsItsTopic(t *testing.T, addr string, restart func()) {
	if _, err := admin(t, addr).CreateTopic(t.Context(), "kept", nil); err != nil {
		t.Fatal(err)
	}
	restart()
	if _, err := admin(t, addr).DescribeTopic(t.Context(), "kept"); err != nil {
		t.Fatal(err)
	}
}

func TestAClusterInThisProcessRestarts(t *testing.T) {
	t.Parallel()
	brokers := StartCluster(t, 3, server.Config{})
	keepsItsTopic(t, brokers[0].Addr(), func() {
		brokers[0].Stop()
		brokers[1].Crash()
		brokers[2].Crash()
		for _, b := range brokers {
			b.Start()
		}
		brokers[0].AwaitReady()
	})
}

func TestAClusterOfDaemonsRestarts(t *testing.T) {
	t.Parallel()
	daemons := StartDaemonCluster(t, 3)
	keepsItsTopic(t, daemons[0].Addr, func() {
		daemons[0].Terminate()
		daemons[1].Kill()
		daemons[2].Kill()
		for _, d := range daemons {
			d.Start()
		}
		for _, d := range daemons {
			d.AwaitReady()
		}
	})
}
