package cli

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/arusmq/arus/cmd/arus/internal/cli/ui"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

type clusterObject struct {
	ClusterID       string           `json:"cluster_id"`
	NodeID          uint64           `json:"node_id"`
	Controller      uint64           `json:"controller"`
	Coordinator     uint64           `json:"coordinator"`
	Brokers         []brokerObject   `json:"brokers"`
	Partitions      int32            `json:"partitions"`
	Offline         int32            `json:"offline"`
	UnderReplicated int32            `json:"under_replicated"`
	Moving          int32            `json:"moving"`
	BytesToCopy     int64            `json:"bytes_to_copy"`
	Settled         bool             `json:"settled"`
	Troubled        []troubledObject `json:"troubled"`
	FeatureLevel    uint32           `json:"feature_level"`
	Stale           bool             `json:"stale,omitempty"`
}

func clusterObjectOf(c *clusterView) clusterObject {
	return clusterObject{
		ClusterID:       c.GetClusterId(),
		NodeID:          c.GetNodeId(),
		Controller:      c.GetController(),
		Coordinator:     c.GetCoordinator(),
		Brokers:         mapped(c.GetBrokers(), brokerObjectOf),
		Partitions:      c.GetPartitions(),
		Offline:         c.GetOffline(),
		UnderReplicated: c.GetUnderReplicated(),
		Moving:          c.GetMoving(),
		BytesToCopy:     c.GetBytesToCopy(),
		Settled:         c.GetSettled(),
		FeatureLevel:    c.GetFeatureLevel(),
		Stale:           c.GetStale(),
		Troubled: mapped(c.GetTroubled(), func(p *arusv1.TopicPartitionStatus) troubledObject {
			return troubledObject{p.GetTopic(), partitionObjectOf(p.GetStatus())}
		}),
	}
}

type troubledObject struct {
	Topic string `json:"topic"`
	partitionObject
}

type brokerObject struct {
	NodeID       uint64 `json:"node_id"`
	Address      string `json:"address"`
	PeerAddress  string `json:"peer_address"`
	State        string `json:"state"`
	Leaving      bool   `json:"leaving"`
	Replicas     int32  `json:"replicas"`
	Leaders      int32  `json:"leaders"`
	Bytes        int64  `json:"bytes"`
	DiskFull     bool   `json:"disk_full"`
	Version      string `json:"version"`
	FeatureLevel uint32 `json:"feature_level"`
}

func brokerObjectOf(b *arusv1.BrokerStatus) brokerObject {
	return brokerObject{
		NodeID:       b.GetNodeId(),
		Address:      b.GetAddress(),
		PeerAddress:  b.GetPeerAddress(),
		State:        stateName(b),
		Leaving:      b.GetLeaving(),
		Replicas:     b.GetReplicas(),
		Leaders:      b.GetLeaders(),
		Bytes:        b.GetBytes(),
		DiskFull:     b.GetDiskFull(),
		Version:      b.GetVersion(),
		FeatureLevel: b.GetFeatureLevel(),
	}
}

type recoveryObject struct {
	Lost       []uint64 `json:"lost"`
	Controller bool     `json:"controller"`
	Restored   int32    `json:"restored"`
	Emptied    int32    `json:"emptied"`
}

func recoveryObjectOf(r *arusv1.RecoverClusterResponse) recoveryObject {
	return recoveryObject{idArray(r.GetLost()), r.GetController(), r.GetRestored(), r.GetEmptied()}
}

// troubledRows limits the list of partitions that need attention. One broker that is down can affect every partition,
// and a full list would push the table of brokers off the screen.
const troubledRows = 20

func (a *app) printCluster(c *clusterView) error {
	if a.json() {
		return a.printJSON(clusterObjectOf(c))
	}
	table := ui.NewTable(a.stdout)
	table.Row("Cluster", fmt.Sprintf("%s, as broker %d sees it", c.GetClusterId(), c.GetNodeId()))
	table.Row("Controller", roleHolder(c.GetController()))
	table.Row("Coordinator", roleHolder(c.GetCoordinator()))
	table.Row("Partitions", fmt.Sprintf("%d (%d offline, %d under-replicated, %d moving)", c.GetPartitions(), c.GetOffline(), c.GetUnderReplicated(), c.GetMoving()))
	table.Row("Feature level", featureLevel(c))
	if c.GetStale() {
		table.Row("Stale", "this broker cannot confirm its catalog, so recent changes to topics and brokers may be missing")
	}
	if !c.GetSettled() {
		table.Row("Not settled", pendingWork(c))
	}
	table.Row()
	table.Row("BROKER", "STATE", "ADDRESS", "PEER ADDRESS", "REPLICAS", "LEADERS", "SIZE", "VERSION")
	for _, b := range c.GetBrokers() {
		state, size := stateName(b), ""
		if b.GetLeaving() {
			state += ", leaving"
		}
		if b.GetDiskFull() {
			state += ", disk full"
		}
		if isUp(b) {
			size = ui.Bytes(b.GetBytes())
		}
		table.Row(b.GetNodeId(), state, b.GetAddress(), b.GetPeerAddress(), b.GetReplicas(), b.GetLeaders(), size, b.GetVersion())
	}
	addTroubled(table, c)
	return table.Flush()
}

// featureLevel gives the cluster's level and, during an upgrade, the brokers that hold it back.
func featureLevel(c *clusterView) string {
	level := max(c.GetFeatureLevel(), 1) // Brokers of release 1 report no level.
	var behind []uint64
	upgrading := false
	for _, b := range c.GetBrokers() {
		if b.GetFeatureLevel() > level {
			upgrading = true
		} else if b.GetState() != arusv1.BrokerState_BROKER_STATE_AWAITED {
			behind = append(behind, b.GetNodeId())
		}
	}
	if upgrading && len(behind) > 0 {
		return fmt.Sprintf("%d, until the new release runs on %s", level, brokerList(behind))
	}
	return fmt.Sprint(level)
}

func addTroubled(table *ui.Table, c *clusterView) {
	troubled := c.GetTroubled()
	if len(troubled) == 0 {
		return
	}
	table.Row()
	table.Row("TOPIC", "PARTITION", "LEADER", "REPLICAS", "IN SYNC", "STATE")
	for i, t := range troubled[:min(len(troubled), troubledRows)] {
		p, state := t.GetStatus(), "moving"
		switch { // The broker lists offline partitions first, then under-replicated ones, then moving ones.
		case i < int(c.GetOffline()):
			state = "offline"
		case i < int(c.GetOffline()+c.GetUnderReplicated()):
			state = "under-replicated"
		case len(p.GetLeaving()) > 0:
			state += " off " + idList(p.GetLeaving())
		}
		table.Row(t.GetTopic(), p.GetPartition(), idText(p.GetLeader()), idList(p.GetReplicas()), idList(p.GetInSync()), state)
	}
	if len(troubled) > troubledRows {
		table.Row("… and more, which --output json or `arus topic describe` lists")
	}
}

// pendingWork says in a line what the cluster is doing or waiting for.
func pendingWork(c *clusterView) string {
	var work []string
	var down []uint64
	if c.GetController() == 0 {
		work = append(work, "waiting for a controller, which takes a majority of the brokers")
	}
	if moving := c.GetMoving(); moving > 0 && c.GetBytesToCopy() > 0 {
		work = append(work, fmt.Sprintf("%s moving, %s left to copy", ui.Count(moving, "partition"), ui.Bytes(c.GetBytesToCopy())))
	} else if moving > 0 {
		work = append(work, ui.Count(moving, "partition")+" moving")
	}
	if offline := c.GetOffline(); offline > 0 {
		work = append(work, ui.Count(offline, "partition")+" offline")
	}
	for _, b := range c.GetBrokers() {
		switch id := b.GetNodeId(); {
		case b.GetState() == arusv1.BrokerState_BROKER_STATE_AWAITED:
			work = append(work, fmt.Sprintf("waiting for broker %d to start at %s", id, b.GetPeerAddress()))
		case b.GetLeaving() && isUp(b):
			work = append(work, fmt.Sprintf("broker %d is leaving", id))
		case !isUp(b):
			down = append(down, id)
		case b.GetDiskFull():
			work = append(work, fmt.Sprintf("the disk of broker %d is full", id))
		case b.GetState() != arusv1.BrokerState_BROKER_STATE_READY:
			work = append(work, fmt.Sprintf("broker %d is %s", id, strings.ReplaceAll(stateName(b), "-", " ")))
		}
	}
	if len(down) > 0 {
		work = append(work, brokerList(down)+" down")
	}
	if len(work) == 0 {
		return "placing replicas"
	}
	return strings.Join(work, "; ")
}

// stateName is a broker's state as one word, such as catching-up.
func stateName(b *arusv1.BrokerStatus) string {
	return strings.ReplaceAll(strings.ToLower(strings.TrimPrefix(b.GetState().String(), "BROKER_STATE_")), "_", "-")
}

func roleHolder(id uint64) string {
	if id == 0 {
		return "none"
	}
	return "broker " + idText(id)
}

// idText returns "" for 0, which means no broker.
func idText(id uint64) string {
	if id == 0 {
		return ""
	}
	return strconv.FormatUint(id, 10)
}

func idList(ids []uint64) string { return strings.Join(mapped(ids, idText), ",") }

// idArray is never nil, so that JSON has an empty list and not null.
func idArray(ids []uint64) []uint64 { return append([]uint64{}, ids...) }

// brokerList returns "broker 2" or "brokers 2, 3 and 5".
func brokerList(ids []uint64) string {
	last := len(ids) - 1
	if last < 1 {
		return "broker " + idList(ids)
	}
	return "brokers " + strings.Join(mapped(ids[:last], idText), ", ") + " and " + idText(ids[last])
}
