package kafka

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/arusmq/arus/internal/testsupport/testpostgres"
	"github.com/arusmq/arus/internal/testsupport/testtool"
)

const debeziumJars = "bin/kafka/debezium"

func TestDebeziumStreamsChangesFromPostgreSQL(t *testing.T) {
	t.Parallel()
	testtool.Make(t, connectJars)
	testtool.Make(t, debeziumJars)
	db := testpostgres.Start(t)
	db.Run(t, `CREATE TABLE prices (item text PRIMARY KEY, cents int); INSERT INTO prices VALUES ('coffee', 300), ('tea', 100);`)

	c := startCluster(t, 1)
	plugins := t.TempDir() // Each folder in it is one plugin.
	check(t, os.Symlink(inRepository(debeziumJars), filepath.Join(plugins, "debezium")))
	properties := []string{
		"plugin.path=" + plugins,
		"config.storage.replication.factor=-1", "offset.storage.replication.factor=-1", "status.storage.replication.factor=-1",
	}
	w := startWorker(t, c, properties...)
	w.configure(t, "shop", map[string]string{
		"connector.class": "io.debezium.connector.postgresql.PostgresConnector", "plugin.name": "pgoutput", "topic.prefix": "shop",
		"database.hostname": db.Host, "database.port": db.Port,
		"database.user": testpostgres.User, "database.password": testpostgres.Password, "database.dbname": testpostgres.User,
		"topic.creation.default.partitions": "-1", "topic.creation.default.replication.factor": "-1",
		"topic.creation.default.cleanup.policy": "compact",
	})

	const topic = "shop.public.prices"
	eventually(t, "Connect has created the topic", func() bool { return c.hasTopic(t, topic) })
	consumer := kafkaClient(t, c.addr(), kgo.ConsumeTopics(topic))
	expectChanges(t, consumer, "coffee: r 300", "tea: r 100")
	db.Run(t, `INSERT INTO prices VALUES ('cocoa', 250); UPDATE prices SET cents = 110 WHERE item = 'tea'; DELETE FROM prices WHERE item = 'coffee';`)
	expectChanges(t, consumer, "cocoa: c 250", "tea: u 110", "coffee: d", "coffee: tombstone")
	stopCleanly(t, w.Process)

	// The next worker finds its position in Arus, so it takes no second snapshot and gets the change that it was away for.
	db.Run(t, `UPDATE prices SET cents = 260 WHERE item = 'cocoa';`)
	w = startWorker(t, c, properties...)
	expectChanges(t, consumer, "cocoa: u 260")
	stopCleanly(t, w.Process)

	c.arus(t, "", "topic", "compact", topic)
	expectChanges(t, kafkaClient(t, c.addr(), kgo.ConsumeTopics(topic)), "tea: u 110", "coffee: tombstone", "cocoa: u 260")
}

// expectChanges checks a consumer's next records. Each is given as its row's key, Debezium's letter for the operation, and
// the row's new price.
func expectChanges(t *testing.T, consumer *kgo.Client, want ...string) {
	t.Helper()
	var got []string
	for _, record := range poll(t, consumer, len(want)) {
		var key struct{ Payload struct{ Item string } }
		check(t, json.Unmarshal(record.Key, &key))
		if record.Value == nil {
			got = append(got, key.Payload.Item+": tombstone")
			continue
		}
		var value struct {
			Payload struct {
				Op    string
				After *struct{ Cents int }
			}
		}
		check(t, json.Unmarshal(record.Value, &value))
		change := key.Payload.Item + ": " + value.Payload.Op
		if after := value.Payload.After; after != nil {
			change += fmt.Sprint(" ", after.Cents)
		}
		got = append(got, change)
	}
	equal(t, "the changes", got, want)
}
