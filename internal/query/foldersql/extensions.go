//go:build duckdb_use_static_lib

package foldersql

// With this tag DuckDB's bindings leave the choice of extensions to us. Queries need its functions, time zones, JSON and Parquet,
// and not its benchmarks, its HTTP client or its loading of other extensions. scripts/portable-binary links these four.

/*
#include <stdint.h>

typedef int32_t describer(void *descriptor);
describer duckdb_extension_core_functions_describe, duckdb_extension_icu_describe,
	duckdb_extension_json_describe, duckdb_extension_parquet_describe;
int32_t duckdb_register_static_extension(describer *);

int32_t duckdb_register_static_extensions(void) {
	return duckdb_register_static_extension(duckdb_extension_core_functions_describe) ||
		duckdb_register_static_extension(duckdb_extension_icu_describe) ||
		duckdb_register_static_extension(duckdb_extension_json_describe) ||
		duckdb_register_static_extension(duckdb_extension_parquet_describe);
}
*/
import "C"
