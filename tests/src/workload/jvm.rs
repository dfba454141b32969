//! Scripts that put Java under load, for a [`super::Workshop`] built with [`PREPARE`].

/// Compiles the workloads into `classes`.
pub const PREPARE: &str = "$TEST_RUNTIMES/openjdk-17/lib/jvm/bin/javac -J-XX:TieredStopAtLevel=1 \
    -J-XX:+UseSerialGC -d classes $SRC/jvm/*.java";

/// Compiles their native methods into `natives.so`.
pub const NATIVES: &str = "HEADERS=$TEST_RUNTIMES/openjdk-17/lib/jvm/include
    ${CC:-gcc} -O2 -fno-omit-frame-pointer -shared -fPIC -I$HEADERS -I$HEADERS/linux $SRC/jvm/natives.c -o natives.so";

/// A command that runs a version with the workloads on its class path.
pub fn java(version: u32) -> String {
    format!("$TEST_RUNTIMES/openjdk-{version}/lib/jvm/bin/java -cp classes")
}

/// Has javac compile the JDK's own `java.util.concurrent` so many times in one process.
pub fn javac(version: u32, options: &str, rounds: u64) -> String {
    format!(
        "JDK=$TEST_RUNTIMES/openjdk-{version}/lib/jvm; mkdir -p sources-{version}
        (cd sources-{version}; [ -d java.base ] || $JDK/bin/jar xf $JDK/lib/src.zip java.base/java/util/concurrent)
        exec {} {options} shop.Compile {rounds} -nowarn -Xlint:none -proc:none -d compiled-{version} \
            --patch-module java.base=sources-{version}/java.base $(find sources-{version} -name '*.java') 2>/dev/null",
        java(version)
    )
}

/// A build server at work, for ever.
pub fn steady() -> String {
    javac(21, "-Xmx512m", i64::MAX as u64)
}
