# Laneyard's director. See /usr/share/doc/laneyard/running.md for every key.

# Where laneyard-director.service may write. Commands such as `director restore` find it here.
data_dir: /var/lib/laneyard/director

# Without this, only this machine can reach the director.
#listen: 0.0.0.0:7443

# Names for its certificate. The first is the one that it gives to others.
#names: [director.example]

# A certificate that browsers trust already. The group `laneyard` must be able to read both files.
#tls: {certificate: /etc/laneyard/site.pem, key: /etc/laneyard/site.key}

# In place of SQLite, so that several directors can stand by for each other.
#database: postgres://laneyard:PASSWORD@database.example/laneyard

#keep_history: 400d
#max_events: 5000000
