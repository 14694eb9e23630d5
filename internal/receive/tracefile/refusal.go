package tracefile

import "fmt"

// unsupported has the formats that may hold telemetry and are not read, by the bytes that they start with.
var unsupported = []struct{ start, what, fix string }{
	{"\xfd7zXZ\x00", "compressed with xz", "decompress it first, as with 'xz -dk'"},
	{"BZh", "compressed with bzip2", "decompress it first, as with 'bzip2 -dk'"},
	{"\x04\x22\x4d\x18", "compressed with lz4", "decompress it first, as with 'lz4 -d'"},
	{"7z\xbc\xaf\x27\x1c", "a 7z archive", "unpack it first, as with '7z x'"},
	{"Rar!\x1a\x07", "a RAR archive", "unpack it first, as with 'unrar x'"},
	{"\xff\xfe\x00\x00", "text in UTF-32", "save it as UTF-8"},
	{"\x00\x00\xfe\xff\x00", "text in UTF-32", "save it as UTF-8"},
	{"{\x00\"\x00", "text in UTF-16 without a byte-order mark", "save it as UTF-8"},
	{"\x00{\x00\"", "text in UTF-16 without a byte-order mark", "save it as UTF-8"},
	// These two are met only once a layer of compression has been removed.
	{gzipMagic, "compressed twice", "decompress it once first"},
	{zstdMagic, "compressed twice", "decompress it once first"},
}

// refusalOf says what to do with content of an unsupported format, and is nil for any other.
func refusalOf(head []byte) error {
	for _, format := range unsupported {
		if hasPrefix(head, format.start) {
			return fmt.Errorf("it is %s, which steplens does not read; %s", format.what, format.fix)
		}
	}
	return nil
}
