# The Java client's part of the root Makefile.

# A short-lived JVM spends much of its processor time on the optimizing compiler, and ends before that pays.
QUICK_JVM := -XX:TieredStopAtLevel=1 -XX:+UseSerialGC
export MAVEN_OPTS ?= $(QUICK_JVM)
MVN := mvn --batch-mode --no-transfer-progress
JAVA_SOURCES := $(shell find proto clients/java -name target -prune -o -type f -print)
JAVA_EXAMPLES := examples/java/orders examples/java/stubs-only examples/java/kafka-clients examples/java/spring-kafka

.PHONY: driver-java test-java lint-java format-java

# Installs both artifacts in the local Maven repository, and writes a script that runs a program of the tests'.
bin/java-program: $(JAVA_SOURCES)
	$(MVN) --quiet -f clients/java install -DskipTests dependency:build-classpath -Dmdep.outputFile=target/classpath
	@mkdir -p bin
	@target=$(CURDIR)/clients/java/client/target && \
	printf '#!/bin/sh\nname=$$1\n[ "$$name" = trace-send ] && name=TraceSend\nflags=\n[ "$$name" = Benchmark ] || flags="$(QUICK_JVM)"\nshift\nexec java $$flags -cp "%s" "io.arusmq.programs.$$name" "$$@"\n' \
		"$$target/classes:$$target/test-classes:$$(cat "$$target/classpath")" >$@
	@printf '#!/bin/sh\nexec "$(CURDIR)/$@" Driver\n' >bin/driver-java
	@chmod +x $@ bin/driver-java

driver-java: bin/java-program

test-java: build bin/java-program
	$(MVN) -f clients/java -pl client surefire:test -DargLine='$(QUICK_JVM)'

lint-java: bin/java-program
	$(MVN) -f clients/java -pl client -Plint test-compile
	for project in $(JAVA_EXAMPLES) bench/java; do $(MVN) --quiet -f $$project spotless:check || exit; done

format-java:
	for project in clients/java/client $(JAVA_EXAMPLES) bench/java; do $(MVN) --quiet -f $$project spotless:apply || exit; done
