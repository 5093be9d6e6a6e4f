#!/bin/sh
# Apache publishes bin/hadoop only in its tarball, not with the jars. This runs the same classes.
case $1 in
    version) main=org.apache.hadoop.util.VersionInfo ;;
    fs) main=org.apache.hadoop.fs.FsShell ;;
    jar) main=org.apache.hadoop.util.RunJar ;;
    job) main=org.apache.hadoop.mapred.JobClient ;;
    org.apache.hadoop.*) main=$1 ;;
    *) echo "usage: hadoop version|fs|jar|job|CLASS [ARGUMENT...]" >&2; exit 2 ;;
esac
shift
exec "@java_home/bin/java" @java_options -Xmx1g -Djava.io.tmpdir="@home/tmp" $HADOOP_CLIENT_OPTS \
    -cp "@jars/*:@home/etc/hadoop" "$main" "$@@"
