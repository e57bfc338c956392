edge_collected: 1
names:
- disc
