package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"

	"github.com/cockroachdb/pebble/v2"

	"github.com/arusmq/arus/cluster/internal/catalog"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/internal/vfs"
	"github.com/arusmq/arus/partitions"
	"github.com/arusmq/arus/replication/raftlog"
)

// Repair runs partitions.Repair, and tells it what the broker's state says about each log. A replica that has peers is
// then left for them to rebuild.
func Repair(dir string, o partitions.RepairOptions) ([]partitions.Report, error) {
	o.ReadState = func(dataDir string, ids []partitions.ID) (map[partitions.ID]partitions.LogState, error) {
		return readLogStates(Options{Dir: dataDir, FS: cmp.Or(o.FS, vfs.OS), Logger: slog.New(slog.DiscardHandler)}, ids)
	}
	return partitions.Repair(dir, o)
}

func readLogStates(o Options, ids []partitions.ID) (_ map[partitions.ID]partitions.LogState, err error) {
	options := stateOptions(o)
	options.ReadOnly = true
	db, err := pebble.Open(stateDir(o), options)
	if err != nil {
		return nil, fmt.Errorf("reading the broker's state in %s: %w", stateDir(o), err)
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	known, err := catalog.Load(db, func(int) error { return nil })
	if err != nil {
		return nil, err
	}
	states := map[partitions.ID]partitions.LogState{}
	for _, id := range ids {
		folder := id
		// Look the topic up by name, because damage may have destroyed the id in the folder.
		if topic := known.Folded(id.Topic); topic != nil {
			folder.TopicID = topic.GetId()
		}
		states[id], err = readLogState(db, known, folder)
		if err != nil {
			return nil, err
		}
	}
	return states, nil
}

func readLogState(db pebble.Reader, known *catalog.Catalog, folder partitions.ID) (partitions.LogState, error) {
	replica, members, applied := new(stored.Replica), new(stored.Membership), new(stored.Checkpoint)
	_, replicaErr := stored.Get(db, raftlog.Key(folder, "replica"), replica)
	_, membersErr := stored.Get(db, raftlog.Key(folder, "members"), members)
	_, appliedErr := stored.Get(db, raftlog.Key(folder, "applied"), applied)
	state := partitions.LogState{Applied: max(applied.GetIndex(), members.GetIndex())}
	for _, voter := range members.GetVoters() {
		// A broker that is missing from the local catalog may be new, so it counts as a peer. A broker whose data
		// folder was declared lost does not count, since it has nothing to copy.
		broker := known.Broker(stored.NodeOf(voter))
		givenUp := broker != nil && (!broker.Joined() || voter < broker.GetRaftId())
		if voter != replica.GetId() && !givenUp {
			state.HasPeers = true
		}
	}
	return state, errors.Join(replicaErr, membersErr, appliedErr)
}
