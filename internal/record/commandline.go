package record

import "bytes"

// A command line often holds a token or a password, and OpenTelemetry's
// detectors send it unasked. So it is dropped where requests are split,
// before anything is stored or passed on.

func isCommandLine(key []byte) bool {
	return string(key) == "process.command_line" || string(key) == "process.command_args"
}

// withoutCommandLine takes a sound Resource message, and copies it only if it has a command line.
func withoutCommandLine(resource []byte) []byte {
	if !bytes.Contains(resource, []byte("process.command_")) {
		return resource
	}
	var kept []byte
	for f := (fieldReader{rest: resource}); f.next(); {
		if !f.delimited(fieldAttributes) || !isCommandLine(field(f.bytes, fieldKey)) {
			kept = append(kept, f.raw...)
		}
	}
	return kept
}
