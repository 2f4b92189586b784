"""The network beyond the nodes. Each source gives one map, and the checks of a map are pure."""
