package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/cmd/arus/internal/cli/flagval"
	"github.com/arusmq/arus/cmd/arus/internal/cli/local"
	"github.com/arusmq/arus/cmd/arus/internal/cli/settings"
	"github.com/arusmq/arus/internal/input"
	"github.com/arusmq/arus/server"
)

// serveSettings are the flags of serve that a variable or the file can set.
var serveSettings = []string{
	"data-dir", "listen", "auto-create-topics", "drain-timeout", "disk-reserve", "log-level", "log-format", "cors-origin", "allow-host",
	"tls-cert", "tls-key", "tls-client-ca", "auth-file", "insecure", allowPlaintextFlag,
	"max-memory", "max-connections", "max-streams",
	"metrics", "console", "pprof", "kafka", "kafka-advertise", "kafka-session-timeout",
	"node-id", "peers", "peer-listen", "advertise", "in-sync-window", "peer-secret-file", "peer-cert", "peer-key", "peer-ca",
}

type serveFlags struct {
	file, dataDir, listen     *flagval.Value[string]
	logLevel, logFormat       *flagval.Value[string]
	drainTimeout              *flagval.Value[time.Duration]
	diskReserve               *flagval.Value[int64]
	autoCreateTopics          bool
	stopWithStdin             bool
	metrics, console, pprof   bool
	kafka                     bool
	kafkaAdvertise            *flagval.Value[string]
	kafkaSessionTimeout       *flagval.Value[time.Duration]
	corsOrigins, allowedHosts flagval.List
	access                    *accessFlags
	limits                    *limitFlags
	cluster                   *peerFlags
}

func (a *app) serveCommand() *cobra.Command {
	f := &serveFlags{
		dataDir:        flagval.New("DIR", "arus-data", input.Path),
		file:           flagval.New("FILE", "", parseOptionalPath),
		listen:         flagval.New("ADDR", arus.DefaultServer, parseListen),
		drainTimeout:   flagval.New("DURATION", "10s", flagval.PositiveDuration),
		diskReserve:    flagval.New("SIZE", "512MiB", parseReserve),
		kafkaAdvertise: flagval.New("HOST:PORT", "", flagval.Address),

		kafkaSessionTimeout: flagval.New("DURATION", "45s", flagval.PositiveDuration),
	}
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run a broker",
		Long: `Run a broker, which speaks Connect, gRPC, gRPC-Web and Kafka's protocol on one port.

SIGTERM or Ctrl-C drains it and exits 0. A second signal cuts the drain short.

Each flag has a variable, such as ARUS_DATA_DIR, and a key in the --config file,
such as data-dir. A flag beats its variable, which beats the file.`,
		Example: `  arus serve
  arus serve --data-dir /var/lib/arus --listen 127.0.0.1:9000
  arus serve --listen 0.0.0.0:7450 --tls-cert broker.pem --tls-key broker.key --auth-file access.yaml
  arus serve --node-id 1 --peers 1=10.0.0.1:7451,2=10.0.0.2:7451,3=10.0.0.3:7451 --peer-secret-file secret
  arus serve --config arus.yaml`,
		Args: arguments(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := f.complete(cmd); err != nil {
				return usageError{err}
			}
			config := server.Config{
				DataDir:          f.dataDir.Get(),
				Listen:           f.listen.Get(),
				CORSOrigins:      f.corsOrigins.Items,
				AllowedHosts:     f.allowedHosts.Items,
				AutoCreateTopics: f.autoCreateTopics,
				DrainTimeout:     f.drainTimeout.Get(),
				DiskReserveBytes: f.diskReserve.Get(),
				NoMetrics:        !f.metrics,
				NoConsole:        !f.console,
				NoKafka:          !f.kafka,
				KafkaAdvertise:   f.kafkaAdvertise.Get(),
				Pprof:            f.pprof,
				Logger:           a.logger(logLevels[f.logLevel.Get()], f.logFormat.Get()),

				KafkaSessionTimeout: f.kafkaSessionTimeout.Get(),
			}
			if err := cmp.Or(f.access.apply(&config), f.cluster.apply(&config), f.limits.apply(&config)); err != nil {
				return usageError{err}
			}
			return a.serve(cmd.Context(), config, f.stopWithStdin)
		},
	}
	flags := cmd.Flags()
	flags.Var(f.dataDir, "data-dir", "the folder that holds all data")
	flags.Var(f.listen, "listen", "the address to serve; port 0 takes a free one")
	flags.Var(&f.corsOrigins, "cors-origin", "let web pages of this `ORIGIN` in, such as https://shop.example; repeatable")
	flags.Var(&f.allowedHosts, "allow-host", "answer to this `NAME` too, as behind a proxy; repeatable")
	flags.BoolVar(&f.autoCreateTopics, "auto-create-topics", false, "create a topic when it is first produced to")
	flags.Var(f.drainTimeout, "drain-timeout", "how long a shutdown waits for consumers to commit")
	flags.Var(f.diskReserve, "disk-reserve", "refuse records while less disk space than this is free")
	f.logLevel = choiceFlag(cmd, flags, "log-level", "info", "the least severe messages to log", "debug", "info", "warn", "error")
	f.logFormat = choiceFlag(cmd, flags, "log-format", "", "the form of the log, if not that of --output", "text", "json")
	flags.BoolVar(&f.kafka, "kafka", true, "serve Kafka's protocol too, on the same port")
	flags.Var(f.kafkaAdvertise, "kafka-advertise", "where Kafka's clients reach this broker, as through a mapped port or a load balancer")
	flags.Var(f.kafkaSessionTimeout, "kafka-session-timeout", "how long a share consumer, or a Kafka client with group.protocol=consumer, may be silent")
	flags.BoolVar(&f.metrics, "metrics", true, "keep metrics, for Prometheus at /metrics and for OTLP")
	flags.BoolVar(&f.console, "console", true, "serve the web console at /")
	flags.BoolVar(&f.pprof, "pprof", false, "serve Go's profiles at /debug/pprof/")
	flags.Var(f.file, "config", "a YAML `FILE` of these settings, keyed by flag name")
	f.access, f.limits, f.cluster = declareAccessFlags(cmd), declareLimitFlags(cmd), declarePeerFlags(cmd)
	flags.BoolVar(&f.stopWithStdin, local.StopWithStdinFlag, false, "drain when stdin ends")
	must(flags.MarkHidden(local.StopWithStdinFlag))
	must(cmd.MarkFlagDirname("data-dir"))
	must(cmd.MarkFlagFilename("config", "yaml", "yml"))
	return cmd
}

// complete fills in the flags that the command line left unset, from environment variables and then from the --config
// file.
func (f *serveFlags) complete(cmd *cobra.Command) error {
	for _, name := range credentialSettings { // Silently ignoring a client's flag could leave a broker unprotected by mistake.
		if settings.OnCommandLine(name, cmd.Flag(name).Value.String()) {
			return fmt.Errorf("--%s is for clients; a broker takes --tls-cert, --tls-key, --tls-client-ca and --auth-file", name)
		}
	}
	if err := settings.FromEnv(cmd.Flags(), append(serveSettings, "config")...); err != nil {
		return err
	}
	if f.file.Get() == "" {
		return nil
	}
	return settings.FromFile(cmd.Flags(), f.file.Get(), serveSettings...)
}

// parseOptionalPath parses a path, and accepts "" to mean no file. That lets --config "" override ARUS_CONFIG.
func parseOptionalPath(s string) (string, error) {
	if s == "" {
		return "", nil
	}
	return input.Path(s)
}

func parseReserve(s string) (int64, error) {
	size, err := flagval.Size[int64](s)
	if err == nil && size == 0 {
		return 0, errors.New("use a size above zero: a full disk would stop the broker")
	}
	return size, err
}

func parseListen(s string) (string, error) {
	s, err := input.Clean(s)
	if err != nil {
		return "", err
	}
	_, port, _ := net.SplitHostPort(s)
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return "", errors.New("use HOST:PORT, such as " + arus.DefaultServer)
	}
	return s, nil
}

var logLevels = map[string]slog.Level{"debug": slog.LevelDebug, "info": slog.LevelInfo, "warn": slog.LevelWarn, "error": slog.LevelError}

func (a *app) logger(level slog.Level, format string) *slog.Logger {
	options := &slog.HandlerOptions{Level: level}
	if cmp.Or(format, a.output.Get()) == "json" {
		return slog.New(slog.NewJSONHandler(a.console, options))
	}
	return slog.New(slog.NewTextHandler(a.console, options))
}

func (a *app) serve(ctx context.Context, config server.Config, stopWithStdin bool) error {
	surviveBrokenPipe() // The broker must keep running if the reader of its log exits.
	stop, abort, release := interrupts(ctx)
	defer release()
	if stopWithStdin {
		stop = untilEnd(stop, a.stdin)
	}
	for {
		err := a.runBroker(stop, abort, config)
		if !errors.Is(err, server.ErrOldCopy) || stop.Err() != nil {
			return err
		}
		config.Logger.Error("the broker starts again, to be rebuilt from its peers", "cause", err)
	}
}

// runBroker starts a broker and shuts it down when stop ends. The end of abort cuts the shutdown short.
func (a *app) runBroker(stop, abort context.Context, config server.Config) error {
	started := a.working("Opening " + config.DataDir)
	broker, err := server.Start(config)
	started()
	if err != nil {
		return err
	}
	config.Logger.Info("listening", "address", broker.Addr(), "data_dir", config.DataDir, "max_memory", config.MaxMemoryBytes)
	if !config.NoConsole {
		config.Logger.Info("console", "url", consoleURL(config, broker.Addr()))
	}
	if !config.NoKafka {
		config.Logger.Info("kafka", "bootstrap_servers", cmp.Or(config.KafkaAdvertise, addressToDial(config, broker.Addr())))
	}
	if a.json() {
		if err := a.printJSON(map[string]string{"address": broker.Addr()}); err != nil {
			config.Logger.Warn("cannot print the address", "error", err)
		}
	}

	if failure := runUntilStopped(stop, broker, config); failure != nil {
		if err := broker.Shutdown(abort); err != nil {
			config.Logger.Error("shutting down", "error", err)
		}
		return fmt.Errorf("the broker cannot go on: %w", failure)
	}
	if err := broker.Shutdown(abort); err != nil {
		return err
	}
	config.Logger.Info("stopped")
	return nil
}

// runUntilStopped returns when the broker should shut down, with an error if that is because it failed.
func runUntilStopped(stop context.Context, broker *server.Server, config server.Config) error {
	for ready := broker.Ready(); ; {
		select {
		case <-ready:
			config.Logger.Info("ready")
			ready = nil
		case failure := <-broker.Failed():
			return failure
		case <-broker.Dismissed():
			config.Logger.Info("draining, as the cluster asked", "timeout", config.DrainTimeout)
			return nil
		case <-stop.Done():
			config.Logger.Info("draining; signal again to stop now", "timeout", config.DrainTimeout)
			return nil
		}
	}
}
