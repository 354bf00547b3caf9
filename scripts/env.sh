# shellcheck shell=sh
# Source this to use what scripts/setup installed, in a shell of your own:
#
#   . scripts/env.sh && cargo test
#
# Sourcing it again changes nothing, which matters because cargo rebuilds when RUSTFLAGS differ.

export MILLRACE_CACHE="${MILLRACE_CACHE:-$HOME/.cache/millrace}"

for millrace_bin in "$MILLRACE_CACHE/grpcurl/bin" "$MILLRACE_CACHE/promtool/bin" "$MILLRACE_CACHE/kubernetes/bin" \
  "$MILLRACE_CACHE/nats/bin" "$MILLRACE_CACHE/seaweedfs/bin"; do
  case ":$PATH:" in
    *":$millrace_bin:"*) ;;
    *) export PATH="$millrace_bin:$PATH" ;;
  esac
done

# Without ROCKSDB_LIB_DIR, the rocksdb crate compiles the copy that it bundles.
if [ -e "$MILLRACE_CACHE/rocksdb/lib/librocksdb.so" ] || [ -e "$MILLRACE_CACHE/rocksdb/lib/librocksdb.dylib" ]; then
  export ROCKSDB_LIB_DIR="$MILLRACE_CACHE/rocksdb/lib"
  millrace_rpath="-C link-arg=-Wl,-rpath,$ROCKSDB_LIB_DIR"
  case " ${RUSTFLAGS:-} " in
    *" $millrace_rpath "*) ;;
    *) export RUSTFLAGS="${RUSTFLAGS:+$RUSTFLAGS }$millrace_rpath" ;;
  esac
fi

unset millrace_bin millrace_rpath
