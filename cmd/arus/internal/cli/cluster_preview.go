package cli

import (
	"fmt"
	"io"
	"strings"

	"github.com/arusmq/arus/cmd/arus/internal/cli/ui"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// A preview is the lines that say what a change would do.
type preview []string

func (p *preview) add(format string, args ...any) { *p = append(*p, fmt.Sprintf(format, args...)) }

func (p *preview) write(w io.Writer) error {
	_, err := fmt.Fprintln(w, strings.Join(*p, "\n"))
	return err
}

func previewRemove(w io.Writer, id uint64, plan *arusv1.RemoveBrokerResponse, cluster *clusterView) error {
	var p preview
	p.add("Broker %d leaves the cluster for good, and shuts down.", id)
	if moved := plan.GetReplicas() - plan.GetDropped(); moved > 0 {
		p.add("First %s will move to other brokers.", ui.Count(moved, "replica"))
	}
	if dropped := plan.GetDropped(); dropped > 0 {
		p.add("%s will have one copy fewer, since no other broker can take it. No record is lost.", ui.Count(dropped, "partition"))
	}
	if offline := cluster.GetOffline(); offline > 0 && !isUp(brokerIn(cluster, id)) {
		p.add("It is down, with %s offline. A replica cannot move until its partition is back: start the broker, or run `arus cluster recover`.",
			ui.Count(offline, "partition"))
	}
	return p.write(w)
}

func previewReplace(w io.Writer, id uint64, plan *arusv1.ReplaceBrokerResponse) error {
	var p preview
	p.add("The data folder of broker %d is given up for good, with %s.", id, ui.Count(plan.GetReplicas(), "replica"))
	if rebuilt := plan.GetReplicas() - plan.GetStranded(); rebuilt > 0 {
		p.add("%s will be rebuilt from other brokers, with no record lost.", ui.Count(rebuilt, "replica"))
	}
	if stranded := plan.GetStranded(); stranded > 0 {
		p.add("%s will have no majority, and stay offline until `arus cluster recover`. Records that only broker %d has are LOST.",
			ui.Count(stranded, "partition"), id)
	}
	return p.write(w)
}

func previewStop(w io.Writer, id uint64, plan *arusv1.StopBrokerResponse) error {
	var p preview
	if stranded := plan.GetStranded(); stranded > 0 {
		p.add("Without broker %d, %s will have no majority in sync, and be offline.", id, ui.Count(stranded, "partition"))
	}
	if plan.GetControllerStranded() {
		p.add("Without broker %d, the cluster will have no majority: groups cannot consume, and topics cannot change.", id)
	}
	p.add("That lasts until it is started again. No record is lost.")
	return p.write(w)
}

func previewRecover(w io.Writer, plan *arusv1.RecoverClusterResponse) error {
	var p preview
	if lost := plan.GetLost(); len(lost) > 0 { // The list is empty if every lost broker has been replaced already.
		p.add("The data of %s is given up for good. If a broker can still be started, do that instead.", brokerList(lost))
	}
	if plan.GetController() {
		p.add("Topics and groups go on from a survivor. Their latest changes and commits may be LOST.")
	}
	if restored := plan.GetRestored(); restored > 0 {
		p.add("%s will go on from a survivor. Acknowledged records that it had not copied are LOST.", ui.Count(restored, "partition"))
	}
	if emptied := plan.GetEmptied(); emptied > 0 {
		p.add("%s with no survivor will start again at offset 0. ALL records there are LOST.", ui.Count(emptied, "partition"))
	}
	return p.write(w)
}
